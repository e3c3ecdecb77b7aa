"""Real transformers models, built small and at random, and the sample tickets."""

import csv
from collections import Counter
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from textkiln.encoders.defaults import spec_for
from textkiln.encoders.reach import START
from textkiln.encoders.transformer import TransformerEncoder

ROOT = Path(__file__).parents[2]
TICKETS = ROOT / "examples" / "tickets"
FIXTURES = ROOT / "tests" / "fixtures"
SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
VOCABULARY = 400
DEBERTA_V3 = {
    **{"relative_attention": True, "share_att_key": True, "position_biased_input": False},
    **{"pos_att_type": ["p2c", "c2p"], "position_buckets": 16, "norm_rel_ebd": "layer_norm"},
}


def tickets(name="train"):
    with (TICKETS / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    return [row["text"] for row in rows], [row["label"] for row in rows]


def tokenizer():
    letters = list("abcdefghijklmnopqrstuvwxyz0123456789.,?!'")
    pieces = [*SPECIALS, *letters, *("##" + letter for letter in letters)]
    words = Counter(w for text in tickets()[0] for w in text.lower().split() if w.isalpha())
    pieces = list(dict.fromkeys(pieces + [word for word, _ in words.most_common()]))[:VOCABULARY]
    core = Tokenizer(models.WordPiece({p: i for i, p in enumerate(pieces)}, unk_token="[UNK]"))
    core.normalizer = normalizers.BertNormalizer()
    core.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    core.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    names = dict(zip(("pad_token", "unk_token", "cls_token", "sep_token"), SPECIALS, strict=True))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, **names)


def config(kind, width=32, layers=2, **extra):
    shared = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
    if kind == "gpt2":
        sizes = {"n_embd": width, "n_layer": layers, "n_head": 2, "n_positions": 130}
        sizes |= dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
    elif kind == "distilbert":
        sizes = {"dim": width, "hidden_dim": 2 * width, "n_layers": layers, "n_heads": 2}
    elif kind == "t5":
        sizes = {"d_model": width, "d_ff": width, "d_kv": 8, "num_layers": layers, "num_heads": 2}
        sizes |= {"dropout_rate": 0.0, "decoder_start_token_id": 0}
    else:
        sizes = {
            "hidden_size": width,
            "intermediate_size": 2 * width,
            "num_hidden_layers": layers,
            "num_attention_heads": 2,
            "max_position_embeddings": 130,
            "hidden_dropout_prob": 0.0,
            "attention_probs_dropout_prob": 0.0,
        }
    return transformers.AutoConfig.for_model(kind, **shared | sizes | extra)


def model(kind="bert", auto="AutoModelForSequenceClassification", **extra):
    torch.manual_seed(0)
    return getattr(transformers, auto).from_config(config(kind, **extra))


def save(encoder, folder):
    encoder.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder


def save_encoder(folder, kind="bert", **extra):
    return save(model(kind, "AutoModel", **extra), folder)


def knowing(folder, classes, layers=1):
    """An encoder whose words carry what the tickets say of some classes."""
    encoder, tokenize, (texts, labels) = (
        model(auto="AutoModel", layers=layers),
        tokenizer(),
        tickets(),
    )
    table, names = encoder.get_input_embeddings().weight.detach(), sorted(set(labels))
    counts = torch.zeros(len(table), len(names))
    for text, label in zip(texts, labels, strict=True):
        counts[tokenize(text).input_ids, names.index(label)] += 1
    shares = counts / counts.sum(dim=1, keepdim=True).clamp(min=1)
    table[:, classes] += (shares * (shares > 0.9))[:, classes]
    return save(encoder, folder)


def load(source, max_length, device="cpu"):
    """An encoder that reads each text's first window."""
    spec = spec_for(str(source), max_length=max_length, windows=1, reach=START)
    return TransformerEncoder.load(spec, torch.device(device))
