"""`pacsai demo`."""

from typing import Annotated

from typer import Option


def demo(
    port: Annotated[int | None, Option(help="The DICOM port.", show_default="11112, or any if taken")] = None,
    http_port: Annotated[
        int | None, Option(help="The dashboard's port.", show_default="8080, or any if taken")
    ] = None,
    once: Annotated[bool, Option("--once", help="Stop when the results have come back.")] = False,
) -> None:
    """Start a node, send it a real chest radiograph, and show what comes back."""
    from pacsai.cli.demonstration import demonstrate

    demonstrate(port, http_port, once)
