"""`sensorline schema`: a JSON Schema for graph files, with the settings of every installed node."""

import argparse
import json

from sensorline.graph.lookup import catalogue
from sensorline.graph.schema import graph_schema


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Save it, and start a graph file with: # yaml-language-server: $schema=sensorline.schema.json"


def main(arguments: argparse.Namespace) -> int:
    print(json.dumps(graph_schema(catalogue(installed=True)), indent=1))
    return 0
