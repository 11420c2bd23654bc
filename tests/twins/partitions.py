"""What the frequency-domain twins share: frames, and spectra by a plain matrix."""

import numpy as np


class Partitioned:
    """`W` is indexed by output, partition, input and bin. A subclass has `update(X, errors, estimates)`."""

    def __init__(self, spec, weights, frame):
        self.spec, self.frame, self.real = spec, frame, spec["dtype"].startswith("float")
        self.window = max(64, 2 ** int(np.ceil(np.log2(2 * frame))))
        self.bins = self.window // 2 if self.real else self.window
        self.omega = 2 * np.pi * (np.fft.fftfreq(self.bins) - 0.25 / self.bins)
        self.matrix = np.exp(-1j * np.outer(np.arange(self.window), self.omega))
        self.partitions = -(-spec["taps"] // frame)
        outputs, inputs = spec["outputs"], spec["inputs"]
        w = np.zeros((outputs, inputs, self.partitions * frame), complex)
        w[..., : spec["taps"]] = np.reshape(weights, (outputs, inputs, -1))
        self.W = self.spectra(w.reshape(outputs, inputs, -1, frame).swapaxes(1, 2))
        self.x = np.zeros((inputs, self.window + self.partitions * frame), complex)
        self.offset, self.gain, self.age = np.zeros(outputs, complex), np.ones(outputs), 0
        self.gathered, self.due = {}, {}
        self.hear()
        self.constrain()

    def spectra(self, samples):
        return np.einsum("...n,nk", samples, self.matrix[: samples.shape[-1]])

    def samples(self, spectra):
        values = np.einsum("...k,nk", spectra, self.matrix.conj()) / self.bins
        return values.real if self.real else values

    def taps(self):
        w = self.samples(self.W)[..., : self.frame]
        w[:, -1, :, self.spec["taps"] - (self.partitions - 1) * self.frame :] = 0
        return w

    @property
    def weights(self):
        w = self.taps().swapaxes(1, 2).reshape(len(self.W), len(self.x), -1)[..., : self.spec["taps"]]
        return (self.gain[:, None, None] * w).ravel()

    def constrain(self, chosen=None):
        taps, self.loose = self.taps(), chosen is not None
        chosen = chosen or slice(None)
        self.W[:, chosen], self.head = self.spectra(taps[:, chosen]), taps[:, 0]
        self.foresee()

    def hear(self):
        """The spectra of the windows that end now, a frame ago, and so on."""
        ends = self.x.shape[1] - self.frame * np.arange(self.partitions)
        self.X = self.spectra(np.array([self.x[:, end - self.window : end] for end in ends]))

    def foresee(self):
        self.tail = self.samples((self.W[:, 1:] * self.X[:-1]).sum((1, 2)))

    def learn(self):
        errors, estimates = np.zeros((2, len(self.W), self.window), complex)
        for place, pair in self.due.items():
            errors[:, place], estimates[:, place] = pair
        self.update(self.X, errors, estimates)
        self.due = {}

    def step(self, u, d, mu):
        if mu and self.due:
            self.learn()
        if not mu and self.loose:
            self.constrain()
        self.x = np.column_stack([self.x[:, 1:], u.reshape(len(self.x), -1)[:, 0]])
        place = self.age % self.frame - self.frame
        self.age += 1
        estimate = (self.head * self.x[:, ::-1][:, : self.frame]).sum((1, 2)) + self.tail[:, place]
        y = self.gain * estimate + self.offset
        if mu:
            self.gathered[place] = mu * (d - estimate - self.offset), mu * estimate
        if place == -1:
            self.due, self.gathered = self.gathered, {}
            self.hear()
            self.learn() if mu else self.foresee()
        return y.real if self.real else y
