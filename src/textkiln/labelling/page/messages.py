"""What the page may send. Each change names what it acts on, so that a repeat does nothing more."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field

Text = Annotated[str, Field(max_length=10_000)]
Name = Annotated[str, Field(max_length=80), AfterValidator(lambda name: " ".join(name.split()))]


class Change(BaseModel):
    tab: Text
    labeller: Name = ""


class Answer(Change):
    id: Text
    action: Literal["label", "skip"]
    labels: list[Text] = []
    new: list[Text] = []  # those of the labels that were typed as new classes
    was: list[Text] | None = None  # the label that was shown, in a correction


class Undo(Change):
    id: Text
    step: int  # as the reply to an answer gave it


class ClassEdit(Change):
    old: Text | None = None
    new: Text | None = None
    merge: bool = False  # whether the person has been told that this merges two classes
