"""Two devices with their own clocks, which measure a slow plant's input and output."""

import numpy as np
from scipy.signal import lfilter

START, RATE = 1_800_000_000.0, 100.0
_FINE = 2000  # samples a second that stand for continuous time


class Plant:
    """x wanders below about 3 Hz, and d follows it with a lag of 0.1 s. d's sensor adds noise."""

    def __init__(self, seconds, seed=0):
        self.seconds, self._random = seconds, np.random.default_rng(seed)
        self._times = np.arange((seconds + 1) * _FINE) / _FINE
        x = self._random.standard_normal(len(self._times))
        for _ in range(3):
            x = lfilter([0.01], [1, -0.99], x)
        self._signals = {"x": x / x.std(), "d": lfilter([0.005], [1, -0.995], x / x.std())}

    def measure(self, name, times):
        noise = 0.02 * self._random.standard_normal(len(times)) * (name == "d")
        return np.interp(times, self._times, self._signals[name]) + noise

    def paired(self):
        times = np.arange(self.seconds * RATE) / RATE
        return self.measure("x", times), self.measure("d", times)

    def pushes(self, numbered=True):
        """In order of arrival. 1% are lost, each is up to 0.2 s late, and d's device is off for 2 s."""
        random, sent = self._random, []
        for name, rate in (("x", 100), ("d", 97)):
            times = np.arange(self.seconds * rate) / rate
            times += 0.003 + random.uniform(-0.001, 0.001, len(times))
            off = (name == "d") * self.seconds / 2
            back = int((off + 2) * rate) if off else 0
            for n, (t, value) in enumerate(
                zip(times.tolist(), self.measure(name, times).tolist(), strict=True)
            ):
                if random.random() >= 0.01 and not (off and off < t and n < back):
                    push = {"t": START + t, name: value, "boot": f"{name}{int(n >= back)}"}
                    at = {"at": n - back if n >= back else n} if numbered else {}
                    sent.append((t + random.uniform(0, 0.2), push | at))
        return [push for _, push in sorted(sent, key=lambda pair: pair[0])]
