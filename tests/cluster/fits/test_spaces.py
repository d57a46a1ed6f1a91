import numpy as np
import psutil
import pytest

from silvics.cluster.fits.spaces import SpillingSpace, resident_bytes
from silvics.ensembles.errors import ClusterError


def test_memory_is_granted_up_to_half_and_returns_with_the_last_array(tmp_path):
    before = resident_bytes()
    memory = 2 * before + 2000
    view = SpillingSpace(800, memory, tmp_path).empty(100, np.float64)[10:]
    SpillingSpace(800, memory, tmp_path).empty(100, np.float64)
    assert resident_bytes() == before + 800
    del view
    assert resident_bytes() == before


def test_a_space_that_outgrows_its_estimate_spills_the_excess(tmp_path):
    before = resident_bytes()
    space = SpillingSpace(100, 2 * before + 2000, tmp_path)
    arrays = [space.empty(size, np.uint8) for size in (600, 600, 300)]
    assert [array.flags.owndata for array in arrays] == [True, False, True]
    assert resident_bytes() == before + 900


def test_spilled_arrays_keep_their_values_and_leave_memory_at_rest(tmp_path):
    space, shapes = SpillingSpace(2**26, 0, tmp_path), [(3, 7), 0, (8, 2**20), (2, 2**20), 5]
    arrays = [space.empty(shape, np.int64) for shape in shapes]
    for value, array in enumerate(arrays):
        array[:] = value
    touched = psutil.Process().memory_info().rss
    space.rest()
    assert touched - psutil.Process().memory_info().rss > 2**26
    assert all((array == value).all() and array.flags.aligned for value, array in enumerate(arrays))
    assert list(tmp_path.iterdir()) == []


def test_a_folder_that_cannot_take_the_spill_is_named(tmp_path):
    with pytest.raises(ClusterError, match=r"absent.*--memory-limit"):
        SpillingSpace(10, 0, tmp_path / "absent").empty(10, np.uint8)
