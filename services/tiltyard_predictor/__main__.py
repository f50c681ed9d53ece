"""Started by the deployer, on a socket that the deployer opened."""

import argparse
import asyncio
import os
import socket
import sys
from pathlib import Path

from tiltyard.errors import PermanentError
from tiltyard_process.lifeline import when_orphaned


def main() -> None:
    when_orphaned()  # Before the slow imports.
    from tiltyard_predictor.app import create_app
    from tiltyard_predictor.predictor import Predictor
    from tiltyard_service.predicting import CANNOT_LOAD, TOKEN_VARIABLE
    from tiltyard_service.serving import serve

    parser = argparse.ArgumentParser()
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--reward", type=Path)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--socket", type=int, required=True)
    arguments = parser.parse_args()
    try:
        predictor = Predictor(arguments.model, arguments.reward, arguments.device)
    except PermanentError as error:
        print(error)
        sys.exit(CANNOT_LOAD)
    print(f"Loaded the model on {predictor.device}.")
    asyncio.run(serve(create_app(predictor, os.environ[TOKEN_VARIABLE]), socket.socket(fileno=arguments.socket)))


main()
