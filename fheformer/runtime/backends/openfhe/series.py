"""Chebyshev series with a coefficient for each slot, in as few levels as csrc/ckks takes."""

from __future__ import annotations

import numpy as np

from fheformer.runtime.backends.openfhe.arithmetic import Arithmetic, Ciphertext

_MINUS_ONE = np.array([-1.0])


class Series:
    def __init__(self, arithmetic: Arithmetic, x: Ciphertext) -> None:
        self._arithmetic, self._powers = arithmetic, {1: x}

    def evaluate(self, table: np.ndarray, level: int) -> Ciphertext:
        babies = 1 << max((len(table) - 1).bit_length() // 2, 1)
        return self._within(table.copy(), level, babies)

    def guard(self, depth: int) -> Ciphertext:
        """T_(2^depth) at level 0. The squarings that remain run as low as they can."""
        known = max(k for k in range(depth + 1) if 1 << k in self._powers)
        power = self._powers[1 << known]
        for level in reversed(range(depth - known)):
            power = self._product(power, power, None, level)
        return self._arithmetic.lower(power, 0)

    def _within(self, table: np.ndarray, level: int, babies: int) -> Ciphertext:
        """Overwrites `table`."""
        room = self._arithmetic.level(self._powers[1]) - level
        products, weighted = [], []
        while (degree := len(table) - 1) > min(babies, 1 << (room - 1)):
            # From T_(split + j) = 2 T_split T_j - T_(split - j).
            split = 1 << (degree.bit_length() - 1)
            table, quotient = table[:split], table[split:]
            table[2 * split - degree :] -= quotient[:0:-1]
            quotient[1:] *= 2
            if degree == split:
                weighted.append((self._power(split), quotient[0]))
            else:
                products.append((self._within(quotient, level + 1, babies), self._power(split)))
        weighted += [(self._power(k), table[k]) for k in range(1, len(table))]
        total = self._arithmetic.combine(level, products, weighted)
        return self._arithmetic.add_plain(total, table[0])

    def _power(self, degree: int) -> Ciphertext:
        if degree not in self._powers:
            half = 1 << ((degree - 1).bit_length() - 1)
            a, b = self._power(half), self._power(degree - half)
            difference = self._power(2 * half - degree) if degree < 2 * half else None
            self._powers[degree] = self._product(a, b, difference, self._arithmetic.level(a) - 1)
        return self._powers[degree]

    def _product(
        self, a: Ciphertext, b: Ciphertext, difference: Ciphertext | None, level: int
    ) -> Ciphertext:
        """2 a b less `difference`, or less 1."""
        arithmetic = self._arithmetic
        products = [(arithmetic.add(a, a), b)]
        if difference is None:
            return arithmetic.add_plain(arithmetic.combine(level, products), _MINUS_ONE)
        return arithmetic.combine(level, products, [(difference, _MINUS_ONE)])
