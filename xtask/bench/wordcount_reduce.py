"""The reducer of the Streaming word count."""

import sys

out = sys.stdout.buffer
current: bytes | None = None
total = 0
for line in sys.stdin.buffer:
    word, count = line.split(b"\t")
    if word != current:
        if current is not None:
            out.write(b"%s\t%d\n" % (current, total))
        current, total = word, 0
    total += int(count)
if current is not None:
    out.write(b"%s\t%d\n" % (current, total))
