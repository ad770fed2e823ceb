"""Seeded damage to bytes, to JSON, and to containers whose checksums are then made right."""

import copy
import hashlib
import json
import struct
import zlib

PREFIX = struct.Struct("<8sIII")
NUMBERS = [0, 1, -1, 2, 3, 63, 4096, 2**31, 2**32, 2**63 - 1, -(2**63), 2**64, 10**400]
REALS = [0.0, 0.5, -1.5, 1e-320, 1e-30, 1e30, 1e308, float("inf"), float("nan")]
OTHERS = [None, True, False, "", "x", "\ud800", "\0", "../a", [], [[]], [0], {}, {"$blob": 0}]
PIECES = [b"\n", b"\r", b"\t", b",", b";", b'"', b"\0", b"\xff\xfe", b"\xef\xbb\xbf", b"[", b"{"]
PIECES += [b"\xff" * 8, b"\\ud800", b"text", b"label", b"NaN", b"9" * 5000, b"[" * 5000]


def damage(random, data, resize=True):
    data = bytearray(data)
    for _ in range(random.choice((1, 1, 2, 8))):
        at = random.randint(0, random.choice((len(data), min(len(data), 64))))
        piece = random.choice([*PIECES, random.randbytes(random.randint(1, 8))])
        match random.randrange(6 if resize else 2):
            case 0 if at < len(data):
                data[at] ^= 1 << random.randrange(8)
            case 1:
                data[at : at + len(piece)] = piece[: len(data) - at]
            case 2:
                data[at:at] = piece
            case 3:
                del data[at : at + random.choice((1, 8, len(data)))]
            case 4:
                data[at:at] = data[random.randint(0, at) : at]
            case 5:
                data += piece
    return bytes(data)


def places(tree):
    if isinstance(tree, dict | list):
        for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
            yield tree, key
            yield from places(tree[key])


def alter(random, tree):
    """Mostly to values of the same type, which get furthest."""
    for _ in range(random.choice((1, 1, 1, 2, 4))):
        if not (everywhere := list(places(tree))):
            return
        parent, key = random.choice(everywhere)
        if random.random() < 0.5:  # or long lists would take nearly every turn
            parent, key = random.choice(
                [p for p in everywhere if isinstance(p[1], str)] or everywhere
            )
        value, choice = parent[key], random.random()
        alike = [other[k] for other, k in everywhere if type(other[k]) is type(value)]
        if choice < 0.08:
            del parent[key]
        elif choice < 0.14 and isinstance(parent, list):
            parent.insert(key, copy.deepcopy(value))
        elif choice < 0.3:
            parent[key] = copy.deepcopy(random.choice(NUMBERS + REALS + OTHERS))
        elif choice < 0.85 and type(value) is int:
            parent[key] = random.choice([value + 1, value - 1, 2 * value, value // 2, *NUMBERS])
        elif choice < 0.85 and type(value) is float:
            parent[key] = random.choice([-value, 2 * value, *REALS])
        elif type(value) is bool:
            parent[key] = not value
        else:
            parent[key] = copy.deepcopy(random.choice(alike))


def forge(random, data):
    """Alter a container's header or blobs, and seal it as its writer would have."""
    magic, version, length, _ = PREFIX.unpack_from(data)
    header, blobs, at = json.loads(data[PREFIX.size :][:length]), [], PREFIX.size + length
    for size in header["sizes"]:
        blobs.append(data[at : (at := at + size)])
    index = random.randrange(len(blobs))
    match random.randrange(10):
        case 0 | 1 | 2:
            blobs[index] = damage(random, blobs[index], resize=random.random() < 0.2)
        case 3:
            blobs[index : index + 1] = random.choices(blobs, k=random.randrange(3))
    sizes, header["sizes"] = header["sizes"], list(map(len, blobs))
    if b"".join(blobs) == data[at - sum(sizes) : at]:
        content = header["fields"].get("content")
        alter(random, content if content and random.random() < 0.6 else header)
    text = json.dumps(header).encode()
    sealed = PREFIX.pack(magic, version, len(text), zlib.crc32(text)) + text + b"".join(blobs)
    return sealed + hashlib.sha256(sealed).digest()
