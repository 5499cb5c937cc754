"""Packaging. Tool settings are in pyproject.toml."""

from pathlib import Path

from setuptools import find_packages, setup

EXTRAS = {
    "atari": ["ale-py>=0.12", "opencv-python-headless"],
    "box2d": ["gymnasium[box2d]"],
    "compare": ["matplotlib>=3.8", "scipy>=1.11", "jinja2>=3.1", "tabulate[widechars]>=0.9"],
    "dm_control": ["shimmy[dm-control]>=2; python_version < '3.13'"],  # labmaze has no later build.
    "envpool": ["envpool>=1.2; python_version >= '3.11'"],
    "gpu": ["tensorflow[and-cuda]"],
    "highway": ["highway-env>=1.10"],
    "jax": [
        f"{x}; python_version >= '3.11'" for x in ("jax>=0.10", "gymnax", "brax", "playground")
    ],
    "minari": ["minari[hdf5]>=0.5"],
    "minatar": ["MinAtar>=1.0.15"],  # Under the GPL, so it is only ever imported.
    "minigrid": ["minigrid>=3"],
    "mlflow": ["mlflow-skinny>=3.18", "sqlalchemy", "alembic"],
    # Later etils need 3.11, which an old pip can take very long to find out.
    "mujoco": ["gymnasium[mujoco]", "etils<1.14; python_version < '3.11'"],
    "multiagent": ["pettingzoo[classic]>=1.27", "mpe2>=1.1.1"],
    "multiobjective": ["mo-gymnasium>=1.3"],
    "onnx": ["tf2onnx>=1.17", "onnxruntime"],
    "popgym": ["popgym>=1.0.7"],
    "ray": ["ray>=2.61,<3"],
    "slurm": ["submitit>=1.5"],
    "video": ["gymnasium[classic-control]", "imageio[ffmpeg]"],
    "wandb": ["wandb>=0.32"],
}
EXTRAS["tune"] = [*EXTRAS["compare"], "optuna>=5"]
EXTRAS["unity"] = [*EXTRAS["onnx"], "grpcio", "pillow"]
EXTRAS["test"] = [
    *(package for extra in EXTRAS if extra not in ("box2d", "gpu") for package in EXTRAS[extra]),
    *("pytest", "pytest-xdist", "hypothesis", "pandas"),
    "psycopg[binary]",  # For a search that is shared through PostgreSQL.
    "tensorflow-serving-api",  # For the schema of the warm-up file.
]
EXTRAS["docs"] = ["mkdocs>=1.6,<2", "mkdocstrings[python]"]
EXTRAS["dev"] = [
    *EXTRAS["test"],
    *EXTRAS["docs"],
    "import-linter",
    "mypy",
    "ruff",
    "types-tabulate",
]

setup(
    name="tfppo",
    version="0.3.0",
    description="PPO for TensorFlow 2 and Keras 3, with exact microbatching",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.10",
    packages=[*find_packages(include=["tfppo", "tfppo.*"]), "tfppo.configs"],
    package_dir={"tfppo.configs": "configs"},
    package_data={"tfppo": ["py.typed"], "tfppo.configs": ["*.flags"], "tfppo.report": ["*.jinja"]},
    install_requires=[
        "absl-py>=2.1",
        "ai-edge-litert>=2,<3",
        "chardet>=7",
        "cloudpickle>=3",
        "filelock>=4",
        "flatbuffers>=24",
        "gymnasium>=1.4",
        "keras>=3.12,<3.17",
        "loky>=3.7",
        "numpy>=1.26,<2.6",  # TensorFlow 2.22 cannot be imported beside 2.6.
        "platformdirs>=4",
        "psutil>=5.9",
        "tensorboard",
        "tensorflow>=2.22,<2.23",
        "tqdm",
    ],
    extras_require=EXTRAS,
    entry_points={
        "console_scripts": [
            f"tfppo-{command} = tfppo.cli.{module}:main"
            for command, module in [
                ("train", "train"),
                ("eval", "evaluate"),
                ("export", "export"),
                ("compare", "compare"),
                ("report", "report"),
                ("tune", "tune"),
            ]
        ]
    },
)
