"""A Griffe extension for the reference: some classes assemble their docstring when they are imported."""

import inspect

import griffe


class RuntimeDocstrings(griffe.Extension):
    def on_class(self, *, cls, **details):
        is_assembled = cls.docstring is None or "{" in cls.docstring.value
        if is_assembled and cls.path.startswith("kernelrs.") and "._core" not in cls.path:
            text = inspect.cleandoc(griffe.dynamic_import(cls.path).__doc__ or "")
            cls.docstring = griffe.Docstring(
                text, parent=cls, parser="numpy", parser_options={"warnings": False}
            )
