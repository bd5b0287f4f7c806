"""Arrow's own reading of plain numbers and ISO dates, which is the quick way where it works."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

TRIAL_VALUES = 200


def cast_all(texts: pa.Array, kind: pa.DataType) -> pa.Array:
    """Cast all the texts to this type, or raise ArrowInvalid if any does not fit.

    A few are tried first, because Arrow spends time on an error message for each text that fails.
    """
    texts[:TRIAL_VALUES].cast(kind)
    values = texts.cast(kind)
    if pa.types.is_decimal(kind) and pa.types.is_string(texts.type):
        # Past 128 bits, Arrow lets a decimal wrap around with no error.
        longest = pc.max(pc.binary_length(texts)).as_py() or 0
        if longest + kind.scale > 38 or has_text(texts, "e") or has_text(texts, "E"):
            given, found = (np.array(one.drop_null().cast(pa.float64())) for one in (texts, values))
            if not np.allclose(given, found, atol=0):
                raise pa.ArrowInvalid("a number is too long")
    return values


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
