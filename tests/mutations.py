"""Seeded damage to a file's bytes, for the quick form of fuzzing."""

import random

PIECES = [
    *(bytes([byte]) for byte in b'0019-+.,;:e#"\n\r \t\0\xff'),
    *(b"qid:", b"nan", b"inf", b"1e999", b"1e300", b"99999999999", b"268435456", b"SV\n", b"\xef\xbb\xbf"),
]


def mutations(content, count):
    generator = random.Random(0)
    for _ in range(count):
        damaged = content
        for _ in range(generator.randint(1, 3)):
            start = generator.randrange(len(damaged) + 1)
            piece = generator.choice([b"", generator.choice(PIECES), damaged[start // 2 :][:8]])
            damaged = damaged[:start] + piece + damaged[start + generator.choice([0, 1, 1, 6]) :]
        yield damaged
