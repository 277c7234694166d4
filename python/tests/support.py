"""What the package's tests share."""

import tempfile
import unittest
from pathlib import Path

import numpy as np
import tdict


def arrays(rows=6):
    obs = np.arange(rows * 3, dtype=np.float32).reshape(rows, 3)
    return {"obs": obs, "step": np.arange(rows), "next": {"obs": obs + 100}}


def steps(rows=6, **options):
    return tdict.Dict(arrays(rows), rows, **options)


class Case(unittest.TestCase):
    def setUp(self):
        self.temp = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def assert_rows(self, found, rows):
        """`found` holds these rows of arrays()."""
        rows = np.asarray(rows)
        self.assertEqual(tuple(found.batch_size), rows.shape)
        obs = (3 * rows[..., None] + np.arange(3)).astype(np.float32)
        np.testing.assert_array_equal(np.asarray(found["step"]), rows)
        np.testing.assert_array_equal(np.asarray(found["obs"]), obs, strict=True)
        np.testing.assert_array_equal(np.asarray(found["next", "obs"]), obs + 100, strict=True)
