"""The column names that people give to texts and labels."""

import re
from collections.abc import Sequence

Names = str | Sequence[str] | None  # of one column, or of several that are joined

TEXT_NAMES = frozenset(
    "text texts sentence message body content description utterance query question comment "
    "review note notes title subject tweet document abstract feedback texte texto testo tekst "
    "текст 文本 内容 标题 句子".split()
)
LABEL_NAMES = frozenset(
    "label labels category class intent target tag topic sentiment type accept kategorie klasse "
    "catégorie categoría categoria etiqueta étiquette класс 类别 标签 分类".split()
)


def plain(name: str) -> str:
    """A name without the differences of case and spacing that people do not mean."""
    return re.sub(r"[\s_\-\ufeff]+", " ", name).strip().casefold()


def listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
