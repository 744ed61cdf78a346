"""A two-step mrjob job with a combiner: the words that have each count."""

from collections.abc import Iterator

from mrjob.job import MRJob  # type: ignore[import-untyped, import-not-found, unused-ignore]
from mrjob.step import MRStep  # type: ignore[import-untyped, import-not-found, unused-ignore]


class WordsByCount(MRJob):  # type: ignore[misc, unused-ignore]
    SORT_VALUES = True

    def steps(self) -> list[MRStep]:
        return [
            MRStep(mapper=self.split, combiner=self.add, reducer=self.by_count),
            MRStep(reducer=self.join, jobconf={"mapreduce.job.reduces": 3}),
        ]

    def split(self, _: None, line: str) -> Iterator[tuple[str, int]]:
        self.increment_counter("text", "lines")
        for word in line.split():
            yield word, 1

    def add(self, word: str, counts: Iterator[int]) -> Iterator[tuple[str, int]]:
        self.increment_counter("text", "combined")
        yield word, sum(counts)

    def by_count(self, word: str, counts: Iterator[int]) -> Iterator[tuple[int, str]]:
        yield sum(counts), word

    def join(self, count: int, words: Iterator[str]) -> Iterator[tuple[int, list[str]]]:
        yield count, list(words)


if __name__ == "__main__":
    WordsByCount.run()
