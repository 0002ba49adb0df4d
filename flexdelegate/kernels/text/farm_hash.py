"""FarmHash's Fingerprint64, for the Pythons on which `cityhash` has no wheel."""

from __future__ import annotations

from struct import Struct

_MASK = (1 << 64) - 1
_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_SEED = 81

_half, _one, _two, _four, _eight = (Struct(f"<{code}").unpack_from for code in ("I", "Q", "2Q", "4Q", "8Q"))


def fingerprint(text: bytes) -> int:
    """Sums and products are cut to 64 bits only where a later step shifts them to the right."""
    size = len(text)
    factor = _K2 + 2 * size
    if size < 4:
        if not size:
            return _K2
        word = ((text[0] + (text[size // 2] << 8)) * _K2 ^ (size + (text[-1] << 2)) * _K0) & _MASK
        return (word ^ word >> 47) * _K2 & _MASK
    if size < 8:
        return _joined(size + (_half(text)[0] << 3), _half(text, -4)[0], factor)
    if size <= 16:
        first, last = _one(text)[0] + _K2, _one(text, -8)[0]
        return _joined(_rotated(last, 37) * factor + first, (_rotated(first, 25) + last) * factor, factor)
    if size <= 32:
        (a, b), (c, d) = _two(text), _two(text, -16)
        return _joined(*_stirred(a * _K1, b, d * factor, c * _K2, _K2), factor)
    if size <= 64:
        (a, b, c, d), (e, f, g, h) = _four(text), _four(text, -32)
        a *= _K2
        left, right = _stirred(a, b, h * factor, g * _K2, _K2)
        middle = _joined(left, right, factor)
        return _joined(*_stirred(c * factor, d, (left + e) * factor, (middle + f) * factor, a), factor)
    return _of_long(text)


def _rotated(word: int, count: int) -> int:
    word &= _MASK
    return word >> count | word << 64 - count


def _joined(first: int, second: int, factor: int) -> int:
    word = (first ^ second) * factor & _MASK
    word = (second ^ word ^ word >> 47) * factor & _MASK
    return (word ^ word >> 47) * factor & _MASK


def _stirred(a: int, b: int, c: int, d: int, offset: int) -> tuple[int, int]:
    return _rotated(a + b, 43) + _rotated(c, 30) + d, a + _rotated(b + offset, 18) + c


def _absorbed(words: tuple[int, ...], low: int, high: int) -> tuple[int, int]:
    low += words[0]
    total = low + words[1] + words[2]
    return (total + words[3]) & _MASK, (_rotated(high + low + words[3], 21) + _rotated(total, 44) + low) & _MASK


def _of_long(text: bytes) -> int:
    """Blocks of 64 bytes. The last ends with the text, so it may overlap the one before, and it is weighted apart."""
    y = (_SEED * _K1 + 113) & _MASK
    z = (y * _K2 + 113) & _MASK
    x, z = _SEED * _K2 + _one(text)[0], (z ^ z >> 47) * _K2
    v0 = v1 = w0 = w1 = 0
    factor, weight, last = _K1, 1, len(text) - 64
    for start in (*range(0, last, 64), last):
        if start == last:
            factor, weight = _K1 + 2 * (z & 0xFF), 9
            w0 += (len(text) - 1) % 64
            v0 += w0
            w0 += v0
        words = _eight(text, start)
        x = (_rotated(x + y + v0 + words[1], 37) * factor) ^ (w1 * weight)
        y = _rotated(y + v1 + words[6], 42) * factor + v0 * weight + words[5]
        z = _rotated(z + w0, 33) * factor
        v0, v1 = _absorbed(words[:4], v1 * factor, x + w0)
        w0, w1 = _absorbed(words[4:], z + w1, y + words[2])
        x, z = z, x
    y &= _MASK
    return _joined(_joined(v0, w0, factor) + (y ^ y >> 47) * _K0 + z, _joined(v1, w1, factor) + x, factor)
