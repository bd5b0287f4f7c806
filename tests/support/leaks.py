"""Searching everything that a home holds for text that must not be there."""

import pyarrow.parquet


def find_leaks(home, secrets, *outputs):
    texts = {f"output {number}": output.encode() for number, output in enumerate(outputs)}
    for path in filter(lambda path: path.is_file(), home.rglob("*")):
        texts[str(path)] = path.read_bytes()
        if texts[str(path)].startswith(b"PAR1"):
            texts[f"rows of {path}"] = str(pyarrow.parquet.ParquetFile(path).read().to_pydict()).encode()
    assert len(texts) > 20
    return [(secret, where) for secret in secrets for where, text in texts.items() if secret.encode() in text]
