"""Build the API reference from the docstrings, with pdoc: `./run python docs/api.py [FOLDER]`."""

import importlib
import inspect
import sys
import warnings
from pathlib import Path

from pdoc import doc, render

from evalnest import metrics, pytest_plugin
from evalnest.metrics.judged.catalogue import MetricFactory

MODULES = [
    "evalnest",
    "evalnest.metrics",
    "evalnest.metrics.code.match",
    "evalnest.metrics.presets",
    "evalnest.metrics.benchmarks",
    "evalnest.providers",
    "evalnest.providers.maf",
    "evalnest.pytest_plugin",
    "evalnest.testing",
    "evalnest.transcripts",
    "evalnest.kernel",
]
LONGEST_TYPE = 120
"""Aliases such as `Sources` expand to several lines. Such a type is left for the docstring to explain."""


def public_names(module):
    if module is metrics:  # it is made of star imports
        return [*metrics.code.__all__, *metrics.judged.__all__, "function"]
    return ["Evals"] if module is pytest_plugin else module.__all__


def document(name):
    module = importlib.import_module(name)
    names = public_names(module)
    # pdoc looks in the module's dict, where a lazy name is missing.
    vars(module).update({each: getattr(module, each) for each in names}, __all__=names)
    page = doc.Module(module)
    page.submodules = []  # most are private; the first page lists the public ones
    for key, member in page.members.items():
        if isinstance(factory := getattr(module, key), MetricFactory):
            page.members[key] = as_function(member, factory)
    shorten_types(page)
    return page


def as_function(variable, factory):
    """A judged metric is called like a function, and its rubric's question says what it does."""
    function = doc.Function(variable.modulename, variable.qualname, factory.__call__, variable.taken_from)
    function.docstring = factory.rubric.question
    return function


def shorten_types(member):
    if isinstance(member, doc.Namespace):
        for each in member.members.values():
            shorten_types(each)
    elif isinstance(member, doc.Function):
        parameters = [
            each.replace(annotation=each.empty)
            if len(inspect.formatannotation(each.annotation)) > LONGEST_TYPE
            else each
            for each in member.signature.parameters.values()
        ]
        member.signature = member.signature.replace(parameters=parameters)


def build(folder):
    # `Sources` names a class in quotes, which pdoc cannot find from the functions that take it.
    warnings.filterwarnings("ignore", "Error parsing type annotation .*Source")
    warnings.filterwarnings("ignore", ".* is experimental")  # Agent Framework, on import
    render.configure(docformat="google", show_source=False)
    pages = {name: document(name) for name in MODULES}
    pages["evalnest"].docstring += "\n\nOther modules:\n\n" + "".join(f"- `{name}`\n" for name in MODULES[1:])
    files = {f"{name.replace('.', '/')}.html": render.html_module(pages[name], pages) for name in pages}
    files |= {"index.html": render.html_index(pages), "search.js": render.search_index(pages)}
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    site = Path(sys.argv[1] if len(sys.argv) > 1 else "site")
    build(site)
    print(f"Open {site / 'index.html'}")
