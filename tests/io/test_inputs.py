import io

import numpy as np
import pytest
from PIL import Image

from pgmlang.base.errors import Error
from pgmlang.graph.variables import BOOL, Domain
from pgmlang.io import inputs
from pgmlang.io.text_input import Wanted

MATRIX, VECTOR = Wanted("m", (None, None)), Wanted("v", (None,))
DIE = Wanted("die", (None,), True, Domain(("fair", "loaded")))


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, wanted, name="in.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return inputs.read(tmp_path / name, wanted).tolist()

    return write_and_read


@pytest.mark.parametrize(
    "text",
    [
        "1,2.5,3\n-4,5,6\n",
        "\ufeff1, 2.5, 3\r\n\r\n-4, 5, 6",
        "1;2,5;3\n-4;5;6\n;;\n",
        "sep=;\n1;2.5;3\n-4;5;6\n",
        "1\t2.5\t3\t\n−4\t5\t6\t\n",
        "# saved by NumPy\n  1.0e+00  2.5  3\n -4  5  6 \n",
        'Readings of 2024,,\n\na,b,c\n"1","2.5","3"\n-4,5,6\n',
        ",0,1,2\n0,1,2.5,3\n1,-4,5,6\n",
        ",a,b,c\nfirst,1,2.5,3\nsecond,-4,5,6\n",
        "1|2.5|3\n-4|5|6\n",
        "a,b,c,note\n1,2.5,3,checked\n-4,5,6,\nTotal,7.5,9,\n",
    ],
)
def test_a_matrix_as_people_save_it(read, text):
    assert read(text, MATRIX) == [[1, 2.5, 3], [-4, 5, 6]]


@pytest.mark.parametrize("text", ["1\n2\n3\n", "1,2,3", "value\n1\n2\n3", "t,V\n7,1\n8,2\n9,3\n", "1 2 3\n"])
def test_a_vector(read, text):
    assert read(text, VECTOR) == read(text.encode("utf-8-sig"), VECTOR, "in.txt") == [1, 2, 3]


def test_values_of_a_domain_and_text(read):
    assert read("Die\nfair\nLOADED\n", DIE) == read("fair loaded", DIE, "in.txt") == ["fair", "loaded"]
    assert read("TRUE,false,1", Wanted("b", (None,), False, BOOL)) == [True, False, True]
    assert read("1E+00;2,0", Wanted("n", (None,), False, Domain(range(3)))) == [1, 2]
    words = Wanted("word", (None,), True)
    assert read("Jose\u0301", words) == ["Jos\u00e9"]
    assert read('A word , "quoted"\n# 1\u00a0b', words, "in.txt") == ["A", "word", ",", '"quoted"', "#", "1\u00a0b"]
    assert read('word,tag\n"a, b",x\nNA,y\n', words) == ["a, b", "NA"]


@pytest.mark.parametrize(
    ("text", "wanted", "words"),
    [
        ("1,2\n3\n", MATRIX, "in.csv:2: this row has 1 value"),
        ("1,2\n3,x\n", MATRIX, "in.csv:2: in column 2, 'x' is not a number"),
        ("1,x\n3,4\n", MATRIX, "in.csv:1: in column 2"),
        ("x1,2,3\n4,5,6\n", MATRIX, "in.csv:1: in column 1"),
        ("1,,2\n3,4,5\n", MATRIX, "in.csv:1: in column 2, a value is missing"),
        ("a,b,c\n1,2,\n3,4,\n", MATRIX, "in.csv:2: in column 3 (c), a value is missing"),
        ("NA\n3\n", VECTOR, "missing"),
        ("#DIV/0!,2\n3,4\n", MATRIX, "in.csv:1: in column 1, a value is missing"),
        ("#REF!\n3\n", VECTOR, "missing"),
        ('1\n""\n3\n', VECTOR, "in.csv:2: a value is missing"),
        ("about 1\n3\n", VECTOR, "in.csv:1"),
        ("word,tag\n,a\n", Wanted("word", (None,), True), "missing"),
        ("1O\n3\n", VECTOR, "in.csv:1"),
        ("1,234;2\n3;4\n", MATRIX, "decimals or thousands"),
        ("1,2\n3,4\n", VECTOR, "one row or one column"),
        ("fiar\nloaded\n", DIE, "in.csv:1: 'fiar'"),
        ("\n\n", VECTOR, "no values"),
    ],
)
def test_doubtful_files_are_refused(read, text, wanted, words):
    with pytest.raises(Error) as failure:
        read(text, wanted)
    assert words in str(failure.value)


def saved(save, *arguments, **keywords):
    content = io.BytesIO()
    save(content, *arguments, **keywords)
    return content.getvalue()


def test_numpy_files(read):
    array = np.arange(6, dtype=">i2").reshape(2, 3)
    assert read(saved(np.save, array.T), MATRIX, "in.npy") == array.T.tolist()
    assert read(saved(np.savez, other=[1], m=array), MATRIX, "in.npz") == array.tolist()
    with pytest.raises(Error, match="holds object"):
        read(saved(np.save, np.array([{}])), VECTOR, "in.npy")
    with pytest.raises(Error, match="cut short"):
        read(saved(np.save, array)[:-1], MATRIX, "in.npy")


def test_images(read):
    colour = saved(Image.fromarray(np.array([[[255, 0, 0], [51, 51, 51]]], np.uint8)).save, "PNG")
    assert read(colour, MATRIX, "in.png") == [[pytest.approx(0.299), 0.2]]
    assert read(colour, Wanted("m", (None, None, None)), "in.png") == [[[1, 0, 0], [0.2, 0.2, 0.2]]]
    assert read(saved(Image.fromarray(np.array([[0, 13107]], np.uint16)).save, "PNG"), MATRIX, "in.png") == [[0, 0.2]]
    assert read("P2\n# grey\n2 1\n10\n2 10\n", MATRIX, "in.pgm") == [[0.2, 1]]
    with pytest.raises(Error, match="cannot read the image"):
        read(colour[:40], MATRIX, "in.png")
