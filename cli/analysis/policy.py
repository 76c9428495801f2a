"""starnet policy: whom to treat, and what that is worth."""

import argparse
import json
from typing import Any

from ..options import add_study_options
from .decision_options import add_decision_options, decision_options


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "policy",
        help="choose whom to treat, under a cost and a budget",
        description="Choose a rule for whom to treat, and give its value on rows that did not choose it. "
        "Where targeting does no better than one arm for all, that simple rule is recommended.",
    )
    add_study_options(parser)
    add_decision_options(parser)
    parser.add_argument(
        "--depth",
        choices=["1", "2", "3", "none"],
        default="2",
        help="the tree's depth (default: 2); none is the model's own choice for each row",
    )
    parser.add_argument("--out", metavar="FILE", help="save it, for `starnet predict` and `starnet evaluate`")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run(args: argparse.Namespace) -> int:
    from ...search.stored import open_study

    study = open_study(args.storage, args.study)
    options: dict[str, Any] = decision_options(args)
    policy = study.policy(depth=None if args.depth == "none" else int(args.depth), **options)
    print(json.dumps(policy.to_dict(), indent=2) if args.json else policy)
    if args.out:
        policy.save(args.out, inputs=[*study.snapshot().files, *study.dataset_.input_files])
        if not args.json:
            print(f"Wrote {args.out}. Use it with `starnet predict` and `starnet evaluate`.")
    return 0
