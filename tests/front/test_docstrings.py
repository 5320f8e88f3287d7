"""Every public name has a numpydoc docstring that agrees with its signature."""

import ast
import doctest
import inspect
import re

import pytest

import transsmap
import transsmap.sklearn
import transsmap.studies

ESTIMATORS = [each for name, each in vars(transsmap.sklearn).items() if name.startswith("Transsmap")]
METHODS = {
    transsmap.Model: "predict predict_interval predict_details explain coefficient_intervals validate report save",
    transsmap.Study: "load from_dict",
    transsmap.Published: "load from_dict",
    transsmap.Release: "load save",
    transsmap.studies.Evaluation: "save_errors save_weights save_report",
    transsmap.studies.Population: "draw",
    transsmap.studies.Scenario: "draw",
} | {each: " ".join(n for n in dir(each) if re.match("fit|predict|score", n)) for each in ESTIMATORS}
PUBLIC = (
    {name: getattr(module, name) for module in (transsmap, transsmap.studies) for name in module.__all__}
    | {each.__name__: each for each in ESTIMATORS}
    | {f"{kind.__name__}.{name}": getattr(kind, name) for kind, names in METHODS.items() for name in names.split()}
)


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_gives_its_parameters_its_result_and_an_example(name):
    public = PUBLIC[name]
    summary, *parts = re.split(r"\n\n(\w+)\n-{4,}\n", inspect.cleandoc(public.__doc__ or ""))
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    assert summary.partition("\n")[0].endswith(".")
    examples = doctest.DocTestParser().get_examples(sections["Examples"])
    assert examples and all(ast.parse(each.source).body for each in examples)
    if inspect.isclass(public) and "Parameters" not in sections:  # users get one, and do not make it
        assert "Attributes" in sections or issubclass(public, Exception)
        return
    signature = inspect.signature(public)
    listed = [each for line in re.findall(r"^\S.*", sections["Parameters"], re.M) for each in re.findall(r"\w+", line)]
    assert sorted(listed) == sorted(signature.parameters.keys() - {"self"})
    assert ("Returns" in sections) == (not inspect.isclass(public) and signature.return_annotation is not None)
