"""Counter-based random numbers that are equal in NumPy and on every PyTorch device.

Value i of the stream with key k is the i-th output of SplitMix64 seeded with k (Steele, Lea and
Flood, 2014). It takes integer arithmetic only, so a batch of streams needs no generator objects,
and an episode's numbers do not depend on the rest of its batch.
"""

import math

from alenv.utils.arrays import Array, get_namespace

MANTISSA_BITS = 52


def to_int64(value: int) -> int:
    """Return the signed 64-bit integer that equals `value` modulo 2**64."""
    return (value + 2**63) % 2**64 - 2**63


_INCREMENT = to_int64(0x9E3779B97F4A7C15)
_MIX_STEPS = (30, to_int64(0xBF58476D1CE4E5B9)), (27, to_int64(0x94D049BB133111EB))
_FINAL_SHIFT = 31


def hash_counters(keys: Array, counters: Array) -> Array:
    """Return value number `counters` of the streams `keys`.

    Args:
        keys: int64 array with at least one axis, since NumPy warns when a scalar overflows.
        counters: int64 array with at least one axis that broadcasts against `keys`.

    Returns:
        64 random bits for each entry, as int64.
    """
    bits = keys + (counters + 1) * _INCREMENT
    for shift, multiplier in _MIX_STEPS:
        _xor_shifted(bits, shift)
        bits *= multiplier
    _xor_shifted(bits, _FINAL_SHIFT)
    return bits


def to_uniform(bits: Array) -> Array:
    """Convert random int64 `bits` to float64 values in the open interval (0, 1)."""
    xp = get_namespace(bits)
    values = xp.astype(bits & (2**MANTISSA_BITS - 1), xp.float64)
    values += 0.5
    values *= 2.0**-MANTISSA_BITS
    return values


class CounterRng:
    """A batch of random streams. Each call draws from a new child stream of every key.

    The first values of a call do not depend on its `count`, and later calls are not affected by it.

    Args:
        keys: int64 array of shape (batch,).
    """

    def __init__(self, keys: Array) -> None:
        self._keys, self._xp, self._call_count = keys, get_namespace(keys), 0

    def sample_keys(self) -> Array:
        """Return non-negative int64 keys of shape (batch,)."""
        self._call_count += 1
        counters = self._xp.full_like(self._keys, self._call_count)
        return hash_counters(self._keys, counters) & (2**63 - 1)

    def sample_uniform(self, count: int) -> Array:
        """Return float64 values in (0, 1) of shape (batch, count)."""
        counters = self._xp.arange(count, device=self._keys.device)
        return to_uniform(hash_counters(self.sample_keys()[:, None], counters))

    def sample_normal(self, count: int) -> Array:
        """Return standard normal values of shape (batch, count), by the Box-Muller transform."""
        radii = self._xp.sqrt(-2 * self._xp.log(self.sample_uniform(count)))
        return radii * self._xp.cos(2 * math.pi * self.sample_uniform(count))

    def sample_integers(self, bounds: Array | int) -> Array:
        """Return one integer from 0 to `bounds` - 1 for each stream, with shape (batch,)."""
        return self.sample_keys() % bounds


def _xor_shifted(bits: Array, shift: int) -> None:
    """Apply `bits ^= bits >> shift` in place. The mask makes the signed shift a logical one."""
    shifted = bits >> shift
    shifted &= 2 ** (64 - shift) - 1
    bits ^= shifted
