import numpy as np
import pytest

from tfppo.errors import UsageError
from tfppo.logs.tables import read_table

PLAIN = "r,l,t\n-1.5,10,0.25\n1234.5,1024,12.5\n"
SAME = {
    "plain": PLAIN,
    "a title": f"My run,,\n\n{PLAIN}",
    "units": PLAIN.replace("t\n", "t\npoints,steps,s\n"),
    "blank rows": PLAIN.replace("\n", "\n   \n,,\n"),
    "two files joined": PLAIN.replace("0.25\n", '0.25\n#{"t_start": 1}\nr,l,t\n'),
    "thousands": 'r,l,t\n-1.5,10,0.25\n"1,234.5","1,024",12.5\n',
    "German": "r;l;t\n-1,5;10;0,25\n1.234,5;1.024;12,5\n",
    "French": "r;l;t\n−1,5;10;0,25\n1\u202f234,5;1\u202f024;1,25E+01\n",
    "Swiss": "r\tl\tt\n-1.5\t10\t0.25\n1'234.5\t1'024\t12.5",
    **{f"torn at {tail}": PLAIN + tail for tail in ("-", "7.5,2", "7.5,20,", "7.5,20,1e-")},
}


def numbers(path, text):
    path.write_text(text, encoding="utf-8")
    table = read_table(path, "l")
    return np.transpose([table.numbers(index) for index in range(3)]).tolist()


@pytest.mark.parametrize("form", SAME)
def test_other_forms_of_a_file_give_the_same_numbers(tmp_path, form):
    assert numbers(tmp_path / "log", SAME[form]) == [[-1.5, 10, 0.25], [1234.5, 1024, 12.5]]


def test_three_decimals_are_decimals_unless_the_file_shows_otherwise(tmp_path):
    np.testing.assert_equal(numbers(tmp_path / "log", "r,l,t\n1.024, 3,\n"), [[1.024, 3, np.nan]])
    assert numbers(tmp_path / "log", "r;l;t\n1,024;3;0,5\n") == [[1.024, 3, 0.5]]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ('"1,234",10,2\n', "line 2: '1,234' may have a thousands separator"),
        ('1.5,10,2\n"2,5",1.000,3\n', "line 3: '1.000' may have a thousands separator"),
        ("1,5,10,2,5\n", "line 2 has more cells than the header"),
        ("1,10,2\n\n#DIV/0!,10,3\n", "line 4: '#DIV/0!' is not a plain number"),
    ],
)
def test_a_doubtful_cell_is_refused_by_its_line(tmp_path, rows, message):
    with pytest.raises(UsageError, match=message):
        numbers(tmp_path / "log", f"r,l,t\n{rows}")
