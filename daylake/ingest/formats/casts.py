"""Arrow's own reading of plain numbers and ISO dates, which is the quick way where it works."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

TRIAL_VALUES = 200


def cast_all(texts: pa.Array, kind: pa.DataType) -> pa.Array:
    """Raise ArrowInvalid if any text does not fit. Arrow words an error for each, so try a few first."""
    texts[:TRIAL_VALUES].cast(kind)
    return texts.cast(kind)


def drop_blanks(texts: pa.Array) -> pa.Array:
    """Return the texts with null for each empty one."""
    filled = pc.binary_length(texts).cast(pa.bool_())
    if not filled.false_count:
        return texts
    if texts.offset or texts.null_count:
        return pc.if_else(filled, texts, pa.scalar(None, pa.string()))
    return pa.Array.from_buffers(texts.type, len(texts), [filled.buffers()[1], *texts.buffers()[1:]])


def has_text(texts: pa.Array, part: str) -> bool:
    """Tell quickly whether the texts, taken end to end, have this part."""
    if not len(texts):
        return False
    _, offsets, data = texts.buffers()
    start, end = np.frombuffer(offsets, np.int32)[[texts.offset, texts.offset + len(texts)]].tolist()
    text, sought = data[start:end].to_pybytes() if end > start else b"", part.encode()
    # One byte is found several times as fast, and rules out most columns.
    return sought[:1] in text and sought in text
