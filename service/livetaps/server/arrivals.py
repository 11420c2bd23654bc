"""From a push for a joined stream to its inbox."""

from livetaps import wire
from livetaps.errors import Refused
from livetaps.joining.inbox import Inbox
from livetaps.joining.layout import by_sample, x_row
from livetaps.server.numbering import check_boot
from livetaps.server.pushes import Forms
from livetaps.timing import read_times, spread


def add_push(inbox: Inbox, push: wire.Push, forms: Forms) -> None:
    layout, t, x, d = inbox.layout, push.t, push.x, push.d
    source = None if push.input is None else layout.source_of(push.input)
    if type(t) is float and layout.single:
        if d is None:
            only, value = 0 if layout.x_sources == 1 else source, x
        else:
            only, value = layout.x_sources if x is None and source is None else None, d
        if only is not None and type(value) is float and inbox.add_one(only, t, value, push.at, push.boot):
            return

    if t is None:
        raise Refused("the stream has join in its settings, so each push needs t: seconds since 1970")
    if x is None and (d is None or source is not None):
        raise Refused("the push has no x" + (" and no d" if source is None else " for its input"))
    if push.boot is not None:
        check_boot(push.boot)
    dtype = forms.dtype_of(push.dtype)
    xs, ds = by_sample(
        layout.shapes,
        forms.array("x", x, dtype, x_row(layout.shapes, source is not None)),
        forms.array("d", d, dtype, layout.shapes.d_row),
        source is not None,
    )
    parts = layout.split(xs, ds, source)
    count = len(next(iter(parts.values())))
    inbox.add(
        spread(read_times(t, count, layout.rate), count, layout.rate), parts, push.at, push.boot, push.sure
    )
