"""Built-in calibration inputs, recombined by seed from the lines of corpus.txt."""

from __future__ import annotations

import random
import string
from collections.abc import Callable, Iterator
from importlib import resources
from itertools import islice
from typing import TypeVar

from fheformer.errors import InputError
from fheformer.inputs.columns import Text
from fheformer.inputs.embedder import Embedder

_T = TypeVar("_T")


def builtin_texts(embedder: Embedder, count: int, seed: int = 0) -> list[Text]:
    """Return `count` texts and pairs, to be tokenised with `truncate=True`.

    Every run of 20 has the same mix of kinds, so any stretch of the list is representative, and a
    smaller count gives a prefix of a larger one.
    """
    if count < 0:
        raise InputError(f"the number of calibration texts cannot be negative, but is {count}")
    return list(islice(_Writer(embedder, seed).texts(), count))


def _read_sections() -> dict[str, list[list[str]]]:
    sections: dict[str, list[list[str]]] = {}
    source = resources.files("fheformer.convert").joinpath("corpus.txt")
    for line in source.read_text(encoding="utf-8").splitlines():
        if line.startswith("["):
            entries = sections[line.strip("[]")] = []
        elif line and not line.startswith("#"):
            entries.append(line.split(" | "))
    return sections


class _Writer:
    """Makes the inputs. Lines are dealt like cards, so that all are used before any repeats."""

    def __init__(self, embedder: Embedder, seed: int) -> None:
        self._embedder = embedder
        self._random = random.Random(seed)
        sections = _read_sections()
        prose = [line for (line,) in sections["prose"]]
        self._questions = self._deal(sections["questions"])
        self._pairs = self._deal(sections["pairs"])
        self._reviews = self._deal([line for (line,) in sections["reviews"]])
        self._prose = self._deal(prose + [answer for _, answer in sections["questions"]])
        self._odd_lines = self._deal([line for (line,) in sections["odd"]])
        self._odd_kinds = self._deal(self._odd_makers())

    def texts(self) -> Iterator[Text]:
        mix: list[tuple[int, Callable[[], Text]]] = [
            (3, self._answered_question),
            (1, self._question_with_long_passage),
            (3, self._unanswered_question),
            (2, self._sentence_pair),
            (2, lambda: self._vary(next(self._reviews))),
            (2, lambda: self._run_on(self._reviews)),
            (2, lambda: self._vary(next(self._prose))),
            (2, lambda: self._run_on(self._prose)),
            (1, self._short_text),
            (2, self._odd_input),
        ]
        for make in self._deal([make for share, make in mix for _ in range(share)]):
            text = make()
            if isinstance(text, tuple) and not self._fits_as_pair(text[0]):
                text = " ".join(text)
            # A tokenizer that adds no special tokens makes nothing of an empty text.
            if any(map(self._embedder.count_tokens, text if isinstance(text, tuple) else [text])):
                yield text

    def _fits_as_pair(self, first: str) -> bool:
        return self._embedder.takes_pairs and self._embedder.leaves_room(first)

    def _deal(self, cards: list[_T]) -> Iterator[_T]:
        while True:
            yield from self._random.sample(cards, len(cards))

    def _length(self) -> int:
        """Draw a length in tokens. One in five is more than fits."""
        return self._random.randint(1, self._embedder.max_length * 5 // 4 + 1)

    def _excerpt(self, text: str, most: int) -> str:
        words = text.split()
        count = self._random.randint(1, min(most, len(words)))
        start = self._random.randint(0, len(words) - count)
        return " ".join(words[start : start + count])

    def _vary(self, text: str) -> str:
        draw = self._random.random()
        if draw < 0.3:
            return self._excerpt(text, most=40)
        if draw < 0.45:
            return text.lower().rstrip(".?! ")
        return text

    def _run_on(self, lines: Iterator[str], *start: str) -> str:
        parts, length = [*start, next(lines)], self._length()
        while self._embedder.count_tokens(" ".join(parts)) < length:
            parts.append(next(lines))
        self._random.shuffle(parts)
        return " ".join(parts)

    def _answered_question(self) -> Text:
        question, answer = next(self._questions)
        return question, self._vary(answer)

    def _question_with_long_passage(self) -> Text:
        question, answer = next(self._questions)
        return question, self._run_on(self._prose, answer)

    def _unanswered_question(self) -> Text:
        question, draw = next(self._questions)[0], self._random.random()
        if draw < 0.3:
            return question, self._run_on(self._prose)
        passage = next(self._prose if draw < 0.9 else self._reviews)
        if draw > 0.6:
            # Shared words without an answer: the case that a ranker finds hard.
            question = f"{question.split()[0]} {self._excerpt(passage, most=4)}"
        return question, passage

    def _sentence_pair(self) -> Text:
        (first, second), draw = next(self._pairs), self._random.random()
        if draw < 0.5:
            return (first, second) if draw < 0.3 else (second, first)
        if draw < 0.7:
            return first, next(self._pairs)[1]
        line = next(self._prose)
        return line, self._vary(line if draw < 0.85 else next(self._prose))

    def _short_text(self) -> Text:
        if self._random.random() < 0.5:
            return next(self._questions)[0]
        return self._excerpt(next(self._reviews), most=3)

    def _odd_input(self) -> Text:
        text, draw = next(self._odd_kinds)(), self._random.random()
        if draw < 0.15:
            return next(self._questions)[0], text
        if draw < 0.3:
            return text, self._random.choice([text, next(self._prose)])
        return text

    def _odd_makers(self) -> list[Callable[[], str]]:
        def characters(alphabet: str) -> str:
            return "".join(self._random.choices(alphabet, k=self._length()))

        def vocabulary(count: int) -> str:
            ids = self._random.choices(range(self._embedder.vocabulary_size), k=count)
            return self._embedder.decode(ids).replace("##", "")

        def repeated(word: str) -> str:
            return " ".join([word] * self._length())

        return [
            lambda: "",
            lambda: repeated(vocabulary(1)),
            lambda: repeated(self._random.choice(["the", "a", "not", "good", ".", ",", "!", "0"])),
            lambda: characters(string.punctuation),
            lambda: characters(string.digits * 2 + "  .,-"),
            lambda: vocabulary(self._length()),
            lambda: next(self._odd_lines),
            lambda: next(self._odd_lines),
            lambda: self._run_on(self._odd_lines),
        ]
