"""A Griffe extension for the reference: some classes assemble their docstring when they are imported."""

import inspect

import griffe


class RuntimeDocstrings(griffe.Extension):
    def on_class(self, *, cls, **details):
        if cls.docstring and "{" in cls.docstring.value:
            cls.docstring.value = inspect.cleandoc(griffe.dynamic_import(cls.path).__doc__)
