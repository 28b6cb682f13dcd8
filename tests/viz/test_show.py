import html.parser
import pickle
import re
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from PIL import Image

import pgmlang
from pgmlang.base import resources
from pgmlang.graph.special import SpecialGroup
from pgmlang.viz import bars, factor_graph
from pgmlang.viz.scene import Scene
from tests.viz.looking import legible, struck_through, svg_texts

DOCS = Path(__file__).parents[2] / "docs"
AWKWARD = ["<7.5", "</script>", 'a"b', "$x$", "$\\oops{$", "&lt;\\N"]
SENTENCE = {"word": ["Ada", "met", "Bob", "and", "Ada", "left"], "pos": list("NVNCNV"), "sentence": [0] * 6}
TWO = "var y[2] : bool\nfactor a = 0.4 * y[0] + 0.3 * y[1]\nenergy e = 3 * (y[0] + y[1] - 1) ** 2 - (y[0] - y[1]) ** 2"


@pytest.fixture(scope="module")
def tagger():
    model = pgmlang.compile("""
        domain Tag = auto
        input word[T] : text
        var tag[T] : Tag
        features f[t] = {word[t]}
        param emit[f, Tag], step[Tag, Tag]
        factor emission   = (f[t] @ emit)[tag[t]] for t in T
        factor transition = step[tag[s], tag[t]]  for s, t in chain(T)
    """)
    data = [{"word": AWKWARD, "tag": AWKWARD[::-1]}]
    return model.fit(data, data, l2=0.1, iterations=5)


def following(texts, first, count):
    return texts[texts.index(first) + 1 :][:count]


def painted(picture):
    return [np.asarray(image.get_array()) for axes in picture._figure.axes for image in axes.images]


# Graphs and plates


@pytest.mark.parametrize("name", resources.bundled_models())
def test_every_bundled_model_draws_with_no_arguments(name):
    model = pgmlang.load(name)
    picture, program = model.show(), model._definition.compiled.program
    params = program.params if model._definition.compiled.needs_data() else ()  # a graph shows none, and plates do
    assert {*program.variables, *program.inputs, *params} <= {own.partition("[")[0] for own in legible(picture)}
    assert struck_through(picture) == [] or model.ground().special  # the legs of those pass behind other nodes


def test_bars_show_the_posterior_and_evidence_is_marked():
    picture = pgmlang.load("sprinkler").show(given={"wet": True, "cloudy": {True: 1, False: 1}})
    texts = legible(picture)
    assert following(texts, "rain", 4) == ["false", "29%", "true", "71%"]  # 0.708 in Russell and Norvig
    assert following(texts, "wet", 1) == ["= true"] and {"evidence", "soft evidence"} <= set(texts)
    shapes = picture._figure.artists[0]
    blue = [
        path for path, fill in zip(shapes.get_paths(), shapes.get_facecolor(), strict=True) if fill[0] == 0 < fill[3]
    ]
    lengths = np.array([np.ptp(path.vertices[:, 0]) for path in blue]).reshape(3, 2)
    assert lengths[:, 1] / lengths.sum(axis=1) == pytest.approx([0.576, 0.430, 0.708], abs=1e-3)


@pytest.mark.parametrize("name", ["alarm", "child"])
def test_public_networks(data, name):
    picture = pgmlang.load(data / "bif" / f"{name}.bif").show()
    assert legible(picture) and struck_through(picture) == []


def test_an_untrained_skip_chain_shows_its_words_and_its_skip():
    picture = pgmlang.load("ner_skip").show(SENTENCE)
    assert {*SENTENCE["word"], "same_word"} <= set(legible(picture))
    (skip,) = re.findall(r'(f\d+) \[label="same_word"', picture._dot())
    assert re.findall(rf"(v\d+) -> {skip} ", picture._dot()) == ["v0", "v4"]


@pytest.mark.parametrize(
    "source",
    [
        "var v[5], h[3] : bool\nfactor w = v[i] * h[j] for i in 5 for j in 3",
        "var q[5] : 0..11\nfactor differ = q[i] != q[j] for i, j in pairs(5)",
        "var a, b, c, alone : bool\nfactor f = a * b * c\nfactor g = a",
        "var y[2] : real(-1, 3)\nenergy e = sum((y - 1) ** 2)",
        "var y[0] : bool",
    ],
)
def test_other_structures(source):
    model = pgmlang.compile(source)
    for picture in (model.show(), model.show(view="map")):
        assert set(model.ground().variables.names()) <= set(legible(picture)) and picture._dot()


def test_a_chain_of_no_length():
    assert legible(pgmlang.load("casino").show({"roll": []})) == ["Casino", "marginals (exact)"]


def test_energies_and_special_factors_are_drawn():
    class Count(SpecialGroup):
        kind = "count"

    graph = replace(
        pgmlang.compile(TWO).ground(), special=(Count("few", None, np.array([0, 2]), np.arange(2), 2 * np.arange(3)),)
    )
    picture = factor_graph.picture(Scene("both", graph.variables, graph))
    assert {"few (count)", "energy e"} <= set(legible(picture))
    assert re.findall(r"v\d -> f[23]", picture._dot()) == ["v0 -> f2", "v1 -> f2", "v0 -> f3", "v1 -> f3"]


def test_every_key_of_a_legend_has_its_own_look():
    lines = [f"factor f{step} = x[i] * x[(i + {step}) % 13] for i in 13" for step in range(1, 7)]
    picture = pgmlang.compile("\n".join(["var x[13] : bool", *lines])).show(view="graph")
    dashes = {tuple(own or ()) for _, own in picture._figure.artists[0].get_linestyle()}
    assert len(dashes) == 6 and legible(picture)[-6:] == [f"f{step}" for step in range(1, 7)]
    for count, keys in ((2, ["energy e0", "energy e1"]), (7, ["energy"])):  # seven would need one colour twice
        model = pgmlang.compile("\n".join(["var y[2] : bool", *(f"energy e{i} = y[0] * y[1]" for i in range(count))]))
        assert following(legible(model.show(view="graph")), "2 variables", 9) == keys


def test_a_graph_shows_the_given_value_of_a_real_variable():
    model = pgmlang.compile("var y[2] : real(-1, 3)\nenergy e = sum((y - 1) ** 2)")
    picture = model.show(given={"y[0]": 0.5}, view="graph")
    assert following(legible(picture), "y[0]", 1) == ["= 0.5"] and r'"y[0]\n= 0.5"' in picture._dot()


def test_a_million_variables_are_plates_and_are_not_grounded():
    model = pgmlang.load("ising", const={"N": 1000})
    texts = legible(model.show(given={"s[0,:]": np.ones(1000, int)}))
    assert {"N × N = 1,000 × 1,000", "grid(N, N)", "1,000 observed"} <= set(texts)
    assert "coupling" in svg_texts(model._repr_svg_()) and model._definition.cached_graph is None
    with pytest.raises(pgmlang.Error, match="up to 400 variables"):
        model.show(view="graph")


def test_plates_of_many_names_are_counts(tmp_path):
    lines = [f"var x{i + 1} : bool\nprob x{i + 1} | x{i} = [[0.9, 0.1], [0.1, 0.9]]" for i in range(100)]
    model = pgmlang.compile("\n".join(["var x0 : bool", "prob x0 = [0.5, 0.5]", *lines]))
    assert {"101 declared", "100 declared", "of 2 variables"} <= set(legible(model.show()))
    model.export(tmp_path / "long.bif")
    tables = pgmlang.load(tmp_path / "long.bif")
    assert {"101", "100", "2 values"} <= set(legible(tables.show()))
    assert "the first 36 of 101 variables" in " ".join(legible(tables.infer().show()))


# Images, sentences, parameters and curves


def test_images_hold_the_answers():
    model, inputs = pgmlang.load("denoise"), {"noisy": np.random.default_rng(0).random((3, 4))}
    beliefs, best = model.infer(inputs, {"white[0,1]": True}), model.map(inputs)
    assert "P(white = true)" in legible(picture := beliefs.show("white"))
    assert painted(picture)[0] == pytest.approx(beliefs["white"][..., 1])
    assert picture._figure.axes[0].lines[0].get_xydata().tolist() == [[1, 0]]
    assert (painted(best.show("white"))[0] == best["white"]).all()
    assert painted(model.predict([inputs], marginals=True).show())[0] == pytest.approx(
        model.infer(inputs)["white"][..., 1]
    )
    chain = pgmlang.load("casino").infer({"roll": [1, 2, 6, 6, 6] * 10})
    assert "loaded" in legible(picture := chain.show()) and painted(picture)[0] == pytest.approx(chain["die"].T)
    depth = pgmlang.load("stereo", {"DISPARITIES": 3}).infer(dict.fromkeys(["left", "right"], inputs["noisy"]))
    assert legible(picture := depth.show("d")) and painted(picture)[1] == pytest.approx(depth["d"].max(axis=-1))


def test_a_result_with_no_grid_is_saved_as_bars(tmp_path, monkeypatch):
    pictures, draw = [], bars.picture
    monkeypatch.setattr(bars, "picture", lambda *own: pictures.append(draw(*own)) or pictures[-1])
    with matplotlib.rc_context({"text.usetex": True}):  # the user's own settings do not apply
        pgmlang.load("sprinkler").infer(given={"wet": True}).save(tmp_path / "bars.png")
    texts = legible(pictures[0])
    assert following(texts, "rain", 2) == ["false: 29%", "true: 71%"] and texts[-2:] == ["false", "true"]
    assert Image.open(tmp_path / "bars.png").width > 500


def test_saving_takes_a_path():
    beliefs = pgmlang.load("sprinkler").infer()
    for own in (beliefs, beliefs.show()):
        with pytest.raises(pgmlang.Error, match="save takes a path, not NoneType"):
            own.save(None)


def test_a_tagged_sentence_has_its_confidence_and_its_mistakes():
    model, rolls = pgmlang.load("casino"), [1, 2, 3, 4, 5] * 4 + [6] * 8
    predictions = model.predict([{"roll": [1], "die": ["fair"]}, {"roll": rolls, "die": ["fair"] * 28}], marginals=True)
    texts, own = legible(predictions.show(1)), model.infer({"roll": rolls})["die"]
    assert texts[:3] == ["1", "fair", f"{own[0, 0]:.0%}"]
    assert texts.count("gold fair") == texts.count("loaded") == (own[:, 1] > 0.5).sum() > 0
    with pytest.raises(pgmlang.Error, match="no example 2 among 2 predictions"):
        predictions.show(2)


def test_a_set_of_labels_shows_those_that_matter():
    model = pgmlang.load("binary_relevance").with_params({"W": np.zeros((30, 30)), "b": np.r_[3, -1, [-9] * 28]})
    example = {"x": np.ones(30), "y": np.arange(30) == 5}
    texts = legible(model.predict([example], marginals=True).show())
    assert [own for own in texts if own.startswith("y[")] == ["y[0]", "y[1]", "y[5]"]
    assert following(texts, "y[5]", 3) == ["false", ">99%", "gold true"]


def test_a_parameter_has_its_axes_named(tagger):
    picture = tagger.show(param="step")
    assert {"first Tag", "second Tag", f"{tagger.params['step'].max():.2f}"} <= set(legible(picture))
    assert painted(picture)[0] == pytest.approx(tagger.params["step"])
    assert [own.get_text() for own in picture._figure.axes[0].get_yticklabels()] == tagger.axis("Tag")


def test_large_parameters_keep_their_extremes():
    model = pgmlang.compile("domain D = 100..399\nvar y : bool\nparam a[D, 3], b[5000, 4], c, k[3, 3, 2, 4]")
    a, b = np.random.default_rng(0).normal(size=(300, 3)), np.zeros((5000, 4))
    a[217, 1], b[4321, 2] = 9, -7
    model = model.with_params({"a": a, "b": b})
    assert "317" in (texts := legible(model.show(param="a"))) and "30 strongest of the 300 along D" in " ".join(texts)
    assert painted(picture := model.show(param="b"))[0].min() == -7 and len(painted(picture)[0]) <= 800
    assert "0.00" in legible(model.show(param="c")) and "axis 0 × axis 1" in legible(model.show(param="k"))


def test_learning_curves(tagger):
    picture, (stage,) = tagger.show(view="learning"), tagger.history
    assert {"objective", "dev accuracy", "iteration"} <= set(legible(picture))
    objective, dev = (axes.lines[0] for axes in picture._figure.axes)
    assert list(objective.get_ydata()) == stage["curve"] and dev.get_xydata().tolist() == stage["dev"]["curve"]


def test_convergence():
    model = pgmlang.load("ising", const={"N": 3})
    picture = model.show(view="convergence", tol=1e-4)
    steps, residuals = picture._figure.axes[0].lines[0].get_data()
    assert "residual" in legible(picture) and residuals[-1] < 1e-4 < residuals[-2]
    assert steps[-1] == model.infer(method="bp", tol=1e-4).iterations


def test_the_surface_is_the_energy_and_the_path_is_the_engines(monkeypatch):
    from pgmlang.viz import charts

    surfaces, draw, model = [], charts.surface, pgmlang.compile(TWO)
    monkeypatch.setattr(charts, "surface", lambda *own: surfaces.append(own[-1]) or draw(*own))
    assert "P(y[1] = true)" in legible(model.show(view="surface", rate=0.4))
    second, first = np.indices(surfaces[0].energies.shape) / (len(surfaces[0].energies) - 1)
    energy = 3 * (first + second - 1) ** 2 - (first - second) ** 2 - 0.4 * first - 0.3 * second
    assert surfaces[0].energies == pytest.approx(energy)
    for step in (0, 1, 5):
        assert surfaces[0].path[step] == pytest.approx(model.infer(method="gradient", rate=0.4, steps=step)["y"][:, 1])


# Names are text


def test_names_stay_text_in_every_kind_of_picture(tagger):
    inputs = {"word": AWKWARD}
    with matplotlib.rc_context({"text.usetex": True}):  # the user's own settings do not apply
        pictures = [tagger.show(inputs), tagger.map(inputs).show("tag"), tagger.predict([inputs]).show()]
        for picture in [*pictures, tagger.show(param="step")]:
            assert set(AWKWARD) <= set(legible(picture)) & set(svg_texts(picture._repr_svg_()))


def test_names_stay_text_in_every_kind_of_file(tmp_path):
    names = [*AWKWARD, "bell\x85 漢字"]
    outcomes = "".join(f"<OUTCOME>{html.escape(name)}</OUTCOME>" for name in AWKWARD)
    body = "".join(
        f"<VARIABLE><NAME>{name}</NAME>{outcomes}</VARIABLE>"
        f"<DEFINITION><FOR>{name}</FOR><TABLE>0.5 0.1 0.1 0.1 0.1 0.1</TABLE></DEFINITION>"
        for name in map(html.escape, names)
    )
    (tmp_path / "<b>&.xmlbif").write_text(f"<BIF><NETWORK><NAME>n</NAME>{body}</NETWORK></BIF>", encoding="utf-8")
    picture = pgmlang.load(tmp_path / "<b>&.xmlbif").show(given={'a"b': "</script>"})
    for extension in ("svg", "png", "pdf", "html", "dot"):
        picture.save(tmp_path / f"out.{extension}")
    svg, page, dot = ((tmp_path / f"out.{own}").read_text("utf-8") for own in ("svg", "html", "dot"))
    expected, tags, texts, parser = {*AWKWARD, "= </script>", "<b>&"}, set(), set(), html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.add
    parser.feed(page)
    assert expected <= set(svg_texts(svg)) & texts & set(legible(picture))
    assert tags <= {"html", "meta", "title", "style", "svg", "defs", "g", "path", "use", "text", "metadata"}
    quoted = r'"((?:[^"\\]|\\.)*)"'
    labels = [re.sub(r"\\(.)", lambda m: "\n" if m[1] == "n" else m[1], own) for own in re.findall(quoted, dot)]
    assert expected <= {html.unescape(line) for own in labels for line in own.split("\n")}
    assert re.fullmatch(r"[\w\s{}\[\]=,;]*", re.sub(quoted, "", dot))
    assert Image.open(tmp_path / "out.png").width > 500 and (tmp_path / "out.pdf").read_bytes().startswith(b"%PDF")


# Notebooks, the command and its errors


def test_values_draw_themselves_in_a_notebook_and_never_raise(monkeypatch):
    model, rolls = pgmlang.load("casino", {"T": 2}), {"roll": [6, 6]}
    beliefs = model.infer(rolls)
    assert "chain(T)" in svg_texts(model._repr_svg_())
    for own in (beliefs, model.map(rolls), model.sample(rolls, n=5), model.predict([rolls])):
        assert {"loaded", "6"} <= set(svg_texts(own._repr_svg_()))
    assert "a draw (exact)" in svg_texts(model.sample()._repr_svg_())  # the rolls are drawn too
    assert b"Model" not in (sent := pickle.dumps(beliefs)) and "loaded" in svg_texts(pickle.loads(sent)._repr_svg_())
    monkeypatch.setattr(factor_graph, "picture", None)
    assert beliefs._repr_svg_() is None and pgmlang.load("asia")._repr_svg_() is None


def test_inference_does_not_wait_for_matplotlib():
    code = "import sys, pgmlang.cli; pgmlang.load('asia').infer(); sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=DOCS.parent, check=False).returncode == 0


def test_the_pictures_in_the_docs_come_from_its_commands(cli):
    for line in re.search(r"(?ms)^```sh\n(.*?)^```", (DOCS / "pictures.md").read_text())[1].splitlines():
        assert cli(*shlex.split(line)[1:])[:2] == (0, ""), line
    for kept in (DOCS / "images" / "asia.svg", DOCS / "images" / "ner_skip.svg"):
        assert svg_texts(kept.read_text("utf-8")) == svg_texts(Path(kept.name).read_text("utf-8"))


def test_an_example_of_a_data_file(cli, tagger):
    tagger.save("tagger.pgmz")
    Path("two.conll").write_text("first $x$\n\nsecond $x$\n")
    arguments = ("show", "tagger.pgmz", "--data", "two.conll", "-o", "out.svg", "--example")
    for view, expected in (((), "probability of the label"), (("--view", "graph"), "tag[0]")):
        assert cli(*arguments, 2, *view) == (0, "", "wrote out.svg\n")
        assert {"second", expected} <= set(svg_texts(Path("out.svg").read_text("utf-8")))
    assert "the data has 2 examples" in cli(*arguments, 3)[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("asia -o a.jpg", "a picture is written as .svg"),
        ("asia -o no/a.svg", "there is no folder"),
        ("asia --given xray=maybe", "not a value of 'xray'"),
        ("asia --given lung=yes --given either=no", "impossible"),
        ("asia --view graph -O dampin=1", "did you mean 'damping'"),
        ("asia --var tub", "no array of variables 'tub'"),
        ("asia --view learning", "no steps of training"),
        ("asia --view convergence --method exact", "takes no steps"),
        ("ising --view surface --var s", "needs two variables"),
        ("ising --view surface --method bp", "gradient or meanfield"),
        ("hmm --param mov", "did you mean 'move'"),
        ("hmm --param move -o a.dot", "DOT holds a graph or plates"),
        ("casino --view graph", "the input 'roll' is missing"),
        ("ner_skip --param step", "train the model first"),
    ],
)
def test_errors(cli, arguments, message):
    status, _, error = cli("show", "-o", "out.svg", *arguments.split())
    assert status == 1 and message in error and not list(Path().iterdir())


def test_only_a_terminal_gets_bars(cli, monkeypatch):
    piped = cli("infer", "sprinkler", "--given", "wet=true")[1]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "80")
    lines = cli("infer", "sprinkler", "--given", "wet=true")[1].splitlines()
    assert piped.startswith("cloudy     false 0.4242  true 0.5758\n") and lines[-1] == piped.splitlines()[-1]
    assert lines[6:8] == ["wet        false  0.0000", "           true   1.0000  " + "█" * 40]
    assert lines[5].endswith("0.7079  " + "█" * 28 + "▍")
