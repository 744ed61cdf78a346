"""Write the benchmark inputs that a folder lacks: make_data.py DIR NAME...

Real text comes from Debian's packages; the rest is seeded. An input appears whole or not at all.
"""

import codecs
import gzip
import os
import random
import re
import string
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

MB = 1_000_000
# SQL peers need valid UTF-8, and engines disagree on which control bytes are white space.
CONTROL = bytes(byte for byte in range(32) if byte not in b"\t\n")
SOURCE_SUFFIXES = (".c", ".h", ".rst", ".txt", ".S", ".dts", ".dtsi", ".yaml")

Maker = Callable[[Path], object]


def need(name: str) -> Path:
    """The input's path, after making it if it is missing. The working folder is the data folder."""
    target = Path(name).resolve()
    if not target.exists():
        print(f"Making {target}", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=".") as folder:
            staged = Path(folder, name).resolve()
            MAKERS[name](staged)
            staged.rename(target)
    return target


def clean(raw: bytes) -> bytes:
    text = raw.decode("utf-8", "ignore").encode().translate(None, CONTROL)
    return text if text.endswith(b"\n") else text + b"\n"


@contextmanager
def debian(package: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=".") as name:
        folder = Path(name).resolve()
        subprocess.run(["apt-get", "download", "-qq", package], cwd=folder, check=True)
        subprocess.run(["dpkg-deb", "-x", next(folder.glob("*.deb")), folder], check=True)
        yield folder


def filtered(source: str, command: str) -> Maker:
    def make(target: Path) -> None:
        with need(source).open("rb") as stdin, target.open("wb") as stdout:
            subprocess.run(f"export LC_ALL=C; {command}", shell=True, stdin=stdin, stdout=stdout, check=True)

    return make


def head(source: str, size: int) -> Maker:
    return filtered(source, f"head -c {size} | sed '$d'")


def english(target: Path) -> None:
    with debian("dict-gcide") as package:
        target.write_bytes(clean(gzip.decompress(next(package.rglob("gcide.dict.dz")).read_bytes())) * 25)


def chinese(target: Path) -> None:
    with debian("fortunes-zh") as package:
        coloured = (package / "usr/share/games/fortunes/chinese").read_text()
    plain = re.sub(r"\x1b\[[\d;]*m", "", coloured).encode("gbk", "ignore").decode("gbk")
    text = clean(plain.encode())
    target.write_bytes(text * (100 * MB // len(text) + 1))


def books(target: Path) -> None:
    target.mkdir()
    with need("english100.txt").open("rb") as text:
        for number, lines in enumerate(iter(lambda: text.readlines(MB), [])):
            (target / f"{number:03}.txt").write_bytes(b"".join(lines))


def linux_tree(target: Path) -> None:
    depends = subprocess.check_output(["apt-cache", "depends", "linux-source"], text=True)
    target.mkdir()
    with debian(re.findall(r"linux-source-[\d.]+", depends)[0]) as package:
        archive = next(package.rglob("linux-source-*.tar.xz"))
        subprocess.run(["tar", "xf", archive, "--strip-components=1"], cwd=target, check=True)


def regular_files(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.rglob("*")) if path.is_file() and not path.is_symlink()]


def linux(target: Path) -> None:
    with target.open("wb") as out:
        for path in regular_files(need("linux-tree")):
            if path.name.endswith(SOURCE_SUFFIXES):
                out.write(clean(path.read_bytes()))


def linux_files(target: Path) -> None:
    """The tree less the files that engines treat differently: hidden ones, links, unclean text and BOMs."""
    tree = need("linux-tree")
    for path in regular_files(tree):
        relative, raw = path.relative_to(tree), path.read_bytes()
        is_hidden = any(part[0] in "._" for part in relative.parts)
        if clean(raw) == raw and not raw.startswith(codecs.BOM_UTF8) and not is_hidden:
            (target / relative).parent.mkdir(parents=True, exist_ok=True)
            os.link(path, target / relative)


def records(millions: int) -> Maker:
    def make(target: Path) -> None:
        alphabet = ((string.digits + string.ascii_letters).encode() * 5)[:256]
        generator, rows = random.Random(1), 1_000_000
        with target.open("wb") as out:
            for _ in range(millions):
                block = bytearray(generator.randbytes(100 * rows).translate(alphabet))
                block[10::100], block[99::100] = b"\t" * rows, b"\n" * rows
                out.write(block)

    return make


class Columns:
    """Seeded columns of one length."""

    def __init__(self, rows: int, seed: int = 1) -> None:
        self.rows = rows
        self.random = np.random.default_rng(seed)

    def uniform(self, low: int, high: int) -> pl.Series:
        return pl.Series(self.random.integers(low, high, self.rows))

    def skewed(self, count: int) -> NDArray[np.int64]:
        """Numbers below `count`; the small ones are the most frequent."""
        return (count * self.random.random(self.rows) ** 3).astype(np.int64)

    def words(self, count: int) -> pl.Series:
        text = need("english1.txt").read_text().lower()
        return pl.Series(list(dict.fromkeys(re.findall(r"[a-z]{3,}", text)))).gather(self.skewed(count))


def write_lines(target: Path, template: str, *columns: pl.Series) -> None:
    frame = pl.DataFrame({str(index): column for index, column in enumerate(columns)})
    frame.select(pl.format(template, *frame.columns)).write_csv(
        target, include_header=False, quote_style="never"
    )


def urls(target: Path) -> None:
    new = Columns(2_500_000)
    template = "https://shop.example.com/catalogue/products/en-gb/{}/{}/item?id={}"
    write_lines(target, template, new.words(10), new.words(500), pl.Series(new.skewed(200)))


def log(target: Path) -> None:
    new = Columns(2_000_000)
    time = (new.uniform(0, 86_400_000) + 1_700_006_400_000).cast(pl.Datetime("ms")).dt.to_string("%FT%T%.3fZ")
    level = pl.Series(["INFO"] * 90 + ["WARN"] * 9 + ["ERROR"]).gather(new.uniform(0, 100))
    template = "web.frontend.production {} {} GET /api/v2/{}/{} user={} took={}ms"
    write_lines(
        target, template, time, level, new.words(50), new.words(5000), *[new.uniform(0, 99_999) for _ in "ut"]
    )


def long_keys(target: Path) -> None:
    generator = random.Random(1)
    keys = [generator.randbytes(generator.randrange(100, 900)).hex() for _ in range(50_000)]
    target.write_text("".join(key + "\n" for key in generator.choices(keys, k=200_000)))


def events(hot_share: float) -> Maker:
    """Lines of user, time, page and amount."""

    def make(target: Path) -> None:
        new = Columns(6_000_000)
        user = new.skewed(1_000_000) * 7919 % 10_000_019
        user[new.random.random(new.rows) < hot_share] = 5_000_000
        time = new.uniform(1_700_000_000, 1_702_592_000)
        write_lines(
            target, "{}\t{}\t{}\t{}", pl.Series(user), time, new.words(10_000), new.uniform(1, 100_000)
        )

    return make


def join_side(seed: int) -> Maker:
    def make(target: Path) -> None:
        new = Columns(2_500_000, seed)
        write_lines(
            target, "customer-{}\t{} {}", new.uniform(0, 1_000_000), new.words(10_000), new.uniform(0, 10**9)
        )

    return make


def orders() -> pl.DataFrame:
    # An odd count per shop keeps each mean clear of a rounding tie, which engines break differently.
    generator = np.random.default_rng(2)
    shop = generator.permutation(np.repeat(np.arange(10_000), generator.integers(0, 250, 10_000) * 2 + 1))
    new = Columns(len(shop))
    joint = pl.Series([" "] * 90 + [", "] * 8 + [' "new" ', "\n"]).gather(new.uniform(0, 100))
    return pl.DataFrame(
        {
            "id": np.arange(new.rows),
            "day": new.uniform(19_000, 20_000).cast(pl.Date),
            "shop": "shop-" + pl.Series(shop).cast(pl.String),
            "item": new.words(1000) + " " + new.words(10_000),
            "note": new.words(10_000) + " " + new.words(10_000) + joint + new.words(10_000),
            "price": new.uniform(1, 100_000).to_numpy() / 100,
        }
    )


def measurements(target: Path) -> None:
    """The One Billion Row Challenge's format: 413 stations, and temperatures with one decimal."""
    few = Columns(413)
    endings = pl.Series(["", "", "", "", " City", "ville", "ø", " de São João"]).gather(few.uniform(0, 8))
    names = Columns(5000).words(10_000).unique(maintain_order=True).head(413).str.to_titlecase() + endings
    means = few.random.uniform(1, 30, 413)
    with target.open("wb") as out:
        for seed in range(10):
            new = Columns(10_000_000, seed)
            station = new.uniform(0, 413)
            # Adding zero turns -0.0 into 0.0.
            degrees = new.random.normal(means[station.to_numpy()], 10).round(1) + 0.0
            frame = pl.DataFrame({"station": names.gather(station), "degrees": degrees})
            frame.write_csv(out, separator=";", include_header=False)


MAKERS: dict[str, Maker] = {
    "english.txt": english,
    "english200.txt": filtered("english.txt", "head -c $(($(stat -L -c %s /dev/stdin) / 5))"),
    "english100.txt": head("english.txt", 100 * MB),
    "english1.txt": head("english.txt", MB),
    "one-line.txt": lambda target: target.write_text("to be or not to be\n"),
    "english200.txt.gz": filtered("english200.txt", "gzip"),
    "english200.txt.zst": filtered("english200.txt", "zstd"),
    "english100.txt.bz2": filtered("english100.txt", "bzip2"),
    "short-lines.txt": filtered("english200.txt", r"tr -s ' \t' '\n\n'"),
    "long-lines.txt": filtered("english200.txt", """awk '{ printf "%s%s", $0, NR % 30000 ? " " : "\\n" }'"""),
    "books": books,
    "chinese.txt": chinese,
    "chinese-gbk.txt": filtered("chinese.txt", "iconv -f utf-8 -t gbk"),
    "linux-tree": linux_tree,
    "linux-files": linux_files,
    "linux.txt": linux,
    "records.txt": records(10),
    "records100.txt": records(1),
    "records1.txt": head("records100.txt", MB),
    "sorted.txt": filtered("records.txt", "head -n 2000000 | sort"),
    "reversed.txt": filtered("sorted.txt", "tac"),
    "distinct.txt": filtered("records.txt", "cut -c 12-27"),
    "urls.txt": urls,
    "log.txt": log,
    "long-keys.txt": long_keys,
    "events.tsv": events(hot_share=0),
    "hot-events.tsv": events(hot_share=0.5),
    "left.tsv": join_side(1),
    "right.tsv": join_side(2),
    "orders.csv": lambda target: orders().write_csv(target),
    "orders.jsonl": lambda target: orders().write_ndjson(target),
    "measurements.txt": measurements,
}

if __name__ == "__main__":
    os.chdir(sys.argv[1])
    for wanted in sys.argv[2:]:
        need(wanted)
