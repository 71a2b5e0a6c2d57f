"""Running a notebook's cells in this process."""

import matplotlib

from mia_book.site import notebooks


def run(name, only_shown=False, **values):
    matplotlib.use("agg")
    scope = {}
    for cell in notebooks.read(notebooks.locate(name)).cells:
        tags = cell.metadata.get("tags", ())
        if cell.cell_type == "code" and ("show" in tags if only_shown else "solution" not in tags):
            exec(cell.source, scope)
            if "parameters" in tags:
                scope.update(values)
            scope["show_figure"] = lambda figure, *_: matplotlib.pyplot.close(figure)
    return scope
