"""Write the reference page of the methods from their declarations.

python docs/make_methods.py > docs/methods.md
"""

import inspect

from situlab.pipeline.registry import SEGMENTERS

print("# Methods\n")
print("This page is made by `make_methods.py`. Each method has a form in the Segment widget, a command, a class in")
print("Python and an entry in [recipes](batch.md). As a command's option, `distance_um` is written `--distance-um`.")
for kind in SEGMENTERS.values():
    print(f"\n## {kind.title}\n\n`situlab segment {kind.name}`, `situlab.{kind.__name__}`\n")
    print(inspect.cleandoc(kind.__doc__), "\n\n| Parameter | Default | Range | Meaning |\n|---|---|---|---|", sep="")
    for parameter in kind.parameters():
        bounds = (
            f"{parameter.low:,.10g} to {parameter.high:,.10g}"
            if parameter.low is not None
            else ", ".join(parameter.choices)
        )
        default = "" if parameter.default is None else parameter.default
        print(f"| `{parameter.name}` | {default} | {bounds} | {parameter.help} |")
