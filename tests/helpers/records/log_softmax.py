import numpy as np

from mxop._opinfo import log_softmax as shipped

from accuracy import LARGEST, compute_dtype
from expected import Expected
from records.softmax import Softmax


class LogSoftmax(Softmax, shipped.LogSoftmax):
    samples = Softmax.samples[:2]
    threaded = Softmax.threaded[:1]
    streamed = (((3001, 1008), "float32", {}),)
    lean = ()
    bad_calls = (*Softmax.bad_calls[:3], ({}, {"use_length": True}, "only softmax takes lengths"))

    def forward(self, d):
        log_sum = np.log(np.exp(d).sum(-1, keepdims=True))
        return Expected(d - log_sum, 1 + abs(d) + log_sum)

    def backward(self, y, y_error, dy, smallest):
        total, size = (part.sum(-1, keepdims=True) for part in (dy, abs(dy)))
        share = np.exp(y)
        share_error = np.where(share == 0, 0, np.exp(y + y_error) - share) + smallest
        dx = Expected(dy - share * total, abs(dy) + share * size)
        return dx, share_error * abs(total) + smallest

    def choices(self, shape):
        return {**super().choices(shape), "use_length": [False]}

    def unpromised(self, spec, part):
        count = spec.x.shape[spec.arguments["axis"]]
        if float(spec.dy.size) * count > LARGEST[compute_dtype(spec.dy.dtype)] / 8:
            yield "x"  # the sum of dy may overflow

    def cases(self):
        yield from self.unmasked_cases()
        yield self.spec(np.zeros((1, 4096)), "float16", known=np.full((1, 4096), -8.318))
        yield self.spec([[0, -np.inf, 0, -1e30]], known=[[-0.693, -np.inf, -0.693, -1e30]])


RECORD = LogSoftmax()
