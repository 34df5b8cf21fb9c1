"""A small table, and helpers for the tests of ``read_table``."""

import io

import numpy as np
import openpyxl
import pandas as pd

CLEAN_CSV = """\
age,albumin,pain,site
61,3.5,None,São Paulo
47,,Severe,Bern
58,-0.25,,Bern
70,4,None,São Paulo
"""
EXPECTED_TABLE = pd.DataFrame(
    {
        "age": [61, 47, 58, 70],
        "albumin": [3.5, np.nan, -0.25, 4],
        "pain": ["None", "Severe", None, "None"],
        "site": ["São Paulo", "Bern", "Bern", "São Paulo"],
    }
)


def create_workbook(rows, modify=None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    if modify:
        modify(book)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def assert_values(column, expected):
    assert [None if pd.isna(value) else value for value in column] == expected
