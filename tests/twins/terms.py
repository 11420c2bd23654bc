"""The further terms of a regressor, each from its definition, around any algorithm's twin."""

from itertools import combinations_with_replacement

import numpy as np

from livetaps.spec.terms import inner_spec


class Twin:
    def __init__(self, twin_class, spec, weights):
        self.spec, self.n = spec, 0
        self.complex = spec["dtype"].startswith("complex")
        self.hertz = np.outer(spec["tones"] or [], np.arange(1, spec["harmonics"] + 1)).ravel()
        self.past = np.zeros((spec["outputs"], spec["feedback"] or 0))
        self.followed = len(self.tones()) if spec["notch"] else 0
        self.amplitudes = np.zeros((spec["outputs"], self.followed))
        if self.followed:
            weights = np.reshape(weights, (spec["outputs"], -1))[:, : -self.followed]
        self.padding = [] if np.size(weights) else [0]  # an input for a twin that has only an offset to learn
        weights = np.zeros(spec["outputs"]) if self.padding else weights
        self.inner = twin_class(inner_spec(spec), weights) if spec["bias"] or not self.padding else None

    @property
    def weights(self):
        if self.padding:
            return self.amplitudes.ravel()
        if not self.followed:
            return self.inner.weights
        return np.hstack(
            [np.reshape(self.inner.weights, (self.spec["outputs"], -1)), self.amplitudes]
        ).ravel()

    def tones(self):
        angles = 2 * np.pi * self.hertz * self.n / (self.spec["rate"] or 1)
        return np.exp(1j * angles) if self.complex else np.ravel([np.cos(angles), np.sin(angles)], "F")

    def step(self, u, d, mu, measured):
        spec, tones = self.spec, self.tones()
        u = u if spec["taps"] else u[:0]
        terms = [u * (abs(u) if self.complex else u) ** k for k in range(spec["polynomial"] or 1)]
        for order in range(2, (spec["volterra"] or 1) + 1):
            terms.append([np.prod(factors) for factors in combinations_with_replacement(u, order)])
        terms += [self.past.ravel(), [] if self.followed else tones, self.padding]

        y = self.amplitudes @ tones[: self.followed]
        if self.inner:
            y = y + self.inner.step(np.concatenate(terms), d - y, mu)
        if mu and self.followed:
            step = (1 if self.complex else 2) * np.pi * spec["notch"] / spec["rate"]
            self.amplitudes = self.amplitudes + step * np.outer(d - y, tones.conj())
        self.past = np.column_stack([d if measured else y, self.past])[:, :-1]
        self.n += 1
        return y
