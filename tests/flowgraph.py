"""A real flowgraph, for the Python that has GNU Radio: pairs go out, and errors and tags come back.

Arguments: the folder with pairs.npy, pub or push, the sink's address and the source's.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pmt
from gnuradio import blocks, gr, zeromq

folder, kind, sink_address, source_address = Path(sys.argv[1]), *sys.argv[2:]
x, d = np.load(folder / "pairs.npy")
values = [
    *(pmt.to_pmt(each) for each in (True, False, None, "burst", 3, 2**40, 0.5, 1j, (1, "a"), [1.5, "b"])),
    pmt.to_pmt({"freq": 1e9, "time": (1, 0.5)}),
    pmt.from_uint64(7),
    pmt.cons(pmt.PMT_T, pmt.from_long(1)),
    *(
        getattr(pmt, f"init_{element}vector")(3, [1, 2, 3])
        for element in ("u8", "s8", "u16", "s16", "u32", "s32", "u64", "s64", "f32", "f64", "c32", "c64")
    ),
]
tags = [
    gr.tag_utils.python_to_tag((701 * n, pmt.intern(f"tag{n}"), value, pmt.intern("test")))
    for n, value in enumerate(values)
]

size, graph = gr.sizeof_gr_complex, gr.top_block()
if kind == "pub":
    sink = zeromq.pub_sink(size, 2, sink_address, 100, True, -1, "pairs")
    source = zeromq.sub_source(size, 1, source_address, 100, True, -1, "errors")
    input()  # a PUB sink drops what nobody has subscribed to yet
else:
    sink = zeromq.push_sink(size, 2, sink_address, 100, True)
    source = zeromq.pull_source(size, 1, source_address, 100, True)
pairs, errors = blocks.streams_to_vector(size, 2), blocks.vector_sink_c()
graph.connect(blocks.vector_source_c(x, False, 1, tags), (pairs, 0), sink)
graph.connect(blocks.vector_source_c(d), (pairs, 1))
graph.connect(source, errors)
graph.start()
while source.nitems_written(0) < len(x) or errors.nitems_read(0) < len(x):
    time.sleep(0.01)
graph.stop()
graph.wait()

np.save(folder / "errors.npy", np.array(errors.data()))
lists = [[(tag.offset, str(tag.key), str(tag.value)) for tag in each] for each in (tags, errors.tags())]
(folder / "tags.json").write_text(json.dumps(lists))
