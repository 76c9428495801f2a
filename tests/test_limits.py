"""Input past a limit must be refused before it is loaded: each case would need far more than the cap."""

import gzip
import subprocess
import sys

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")

CAPPED = """
import re, resource, sys
import numpy as np, pandas as pd, pyarrow as pa
from scipy import sparse
from starnet.data import InputError, TableFile
from starnet.data.prepare import prepare
from starnet.models import BaggedSTARNet
from starnet.search import STARNetSearch

pa.set_memory_pool(pa.system_memory_pool())  # the default pool reserves address space that it never uses
in_use = int(re.search(r"VmData:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024
resource.setrlimit(resource.RLIMIT_DATA, (in_use + 400_000_000,) * 2)

def arrays(X):
    return prepare(X, np.arange(X.shape[0]) % 7, np.arange(X.shape[0]) % 2)

def fit(model, rows=100):
    model.fit_dataset(arrays(np.arange(rows)[:, None] % 5))

for attempt in sys.argv[1:]:
    try:
        eval(attempt)
    except InputError as error:
        print(error)
"""
ROWS, CELLS = "5,000,000 rows", "250,000,000 cells"
REFUSALS = {
    "TableFile('long.csv.gz').read()": ROWS,
    "TableFile('cells.csv.gz').read()": CELLS,
    "TableFile('wide.csv').read()": "limit is 20,000",
    "TableFile('long.parquet').read()": ROWS,
    "TableFile('corner.xlsx').read()": "limit for workbooks",
    "arrays(sparse.eye(100_000, 10_000, format='csr'))": CELLS,
    "arrays(pd.DataFrame({'word': [f'w{i % 5000}' for i in range(400_000)]}))": "1,000 categories",
    "arrays(pd.DataFrame({'word': [f'w{i % 900}' for i in range(400_000)]}))": CELLS,
    "fit(BaggedSTARNet(width=10**6))": "from 1 to 1,024",
    "fit(BaggedSTARNet(n_members=10**7))": "from 1 to 2,000",
    "fit(BaggedSTARNet(layers=3, width=1024, n_members=2000))": "limit is 250,000,000",
    "fit(BaggedSTARNet(n_members=2000), rows=1_000_000)": "limit is 1,000 members",
    "fit(STARNetSearch(n_members=2000), rows=1_000_000)": "limit is 1,000 members",
}


def repeated_rows(path, columns, megabytes):
    header = ",".join(f"c{i}" for i in range(columns)).encode() + b"\n"
    row = b",".join([b"1"] * columns) + b"\n"
    path.write_bytes(gzip.compress(header) + gzip.compress(row * (1_000_000 // len(row))) * megabytes)


def test_oversized_input_is_refused_under_a_memory_cap(tmp_path):
    repeated_rows(tmp_path / "long.csv.gz", columns=10, megabytes=1000)
    repeated_rows(tmp_path / "cells.csv.gz", columns=500, megabytes=600)
    (tmp_path / "wide.csv").write_text("a," * 3_000_000)
    block = pa.table({"a": np.zeros(1_000_000, np.int8)})
    pyarrow.parquet.write_table(pa.concat_tables([block] * 60), tmp_path / "long.parquet")
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["ZZ1000000"] = "corner"
    book.save(tmp_path / "corner.xlsx")

    command = [sys.executable, "-c", CAPPED, *REFUSALS]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for limit, message in zip(REFUSALS.values(), done.stdout.splitlines(), strict=True):
        assert limit in message
