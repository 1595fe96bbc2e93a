"""`fraud-triage token`"""

from typing import Annotated, Literal

import typer

from worker.cli import options
from worker.cli.deployment import DeploymentClient, inject_deployment
from worker.cli.printing import format_timestamp, print_json, print_table, warn
lazy from worker.config.tokens import ID_LENGTH, create_token, get_valid_tokens, revoke_tokens

app = typer.Typer(name="token", help="Give people the API and the console.", no_args_is_help=True)


@app.command()
@inject_deployment(must_exist=False)
def create(
    deployment: DeploymentClient,
    person: Annotated[str, typer.Argument(metavar="WHO", help="Named in verdicts and changes.")],
    role: Annotated[
        Literal["analyst", "admin"], typer.Option(help="An admin may also change the capacity.")
    ] = "analyst",
    who: options.Who = "",
) -> None:
    """Print a new token. It cannot be shown again."""
    if not deployment.config_map.revision:
        warn(f"no worker named {deployment.redis_client.keys.name} has started yet; check --name")
    print(create_token(deployment.config_map, person, role, who))


@app.command("list")
@inject_deployment()
def list_(deployment: DeploymentClient, json: options.Json = False) -> None:
    """The valid tokens, by id."""
    tokens = get_valid_tokens(deployment.config_map)
    header = ("id", "who", "role", "created")
    rows = [
        (key[:ID_LENGTH], token.who, token.role, format_timestamp(token.created_ms))
        for key, token in tokens.items()
    ]
    if json:
        return print_json([dict(zip(header, row)) for row in rows])
    print_table([header, *rows])


@app.command()
@inject_deployment()
def revoke(
    deployment: DeploymentClient,
    which: Annotated[
        str, typer.Argument(metavar="ID|WHO", help="One token, or all of a person's.")
    ],
    who: options.Who = "",
) -> None:
    """End a token, on every worker within a second."""
    for token in revoke_tokens(deployment.config_map, which, who):
        print(f"Revoked the {token.role} token of {token.who}.")
