"""`addon`."""

import click


@click.command()
@click.option("--bin", "wants_bin", is_flag=True, help="Print the folder of reheard's mitmdump.")
def addon(wants_bin: bool) -> None:
    """Print the path of the addon for your own mitmproxy.

    The model calls that pass through become one run, which ends when mitmproxy does. It needs a
    mitmdump or mitmweb that can import reheard, such as the one that was installed with it.

    \b
      reheard addon
      "$(reheard addon --bin)/mitmdump" -s "$(reheard addon)" \\
        --set reheard_out=runs/today
    """
    import sysconfig
    from importlib.resources import files

    if wants_bin:
        click.echo(sysconfig.get_path("scripts"))
    else:
        click.echo(files("reheard.proxy.addon") / "script.py")
