"""The built-in models. Each is a function `(spec, **model_args)` that returns a module.

- dense.py: linear, mlp
- convolutional.py: lenet, cnn, dropout-cnn, cnn4; resnet.py: the ResNets; unet.py: unet
- text.py: bow, and the parts that text models share; recurrent.py: birnn, bilstm, lstm
- language.py: lstm-lm
- pretrained/: a model from the Hub or a folder, with or without LoRA
- arguments.py: checks of `model_args` and of the kind of data

And for any module:

- parameters.py: as flat vectors; freezing.py: its frozen weights; tensor_digest.py: their hashes
- several.py: the `client_models` as one module
- generators.py, thread_generator.py: what it may draw random numbers from
"""

from collections.abc import Callable
from typing import Any

from fedpipe.registry import Registry

MODELS: Registry[Callable[..., Any]] = Registry(
    __name__,
    {
        "linear": "dense:linear",
        "mlp": "dense:mlp",
        "lenet": "convolutional:lenet",
        "cnn": "convolutional:cnn",
        "dropout-cnn": "convolutional:dropout_cnn",
        "cnn4": "convolutional:cnn4",
        "resnet20": "resnet:resnet20",
        "resnet32": "resnet:resnet32",
        "resnet56": "resnet:resnet56",
        "resnet18": "resnet:resnet18",
        "unet": "unet:unet",
        "bow": "text:bow",
        "birnn": "recurrent:birnn",
        "bilstm": "recurrent:bilstm",
        "lstm": "recurrent:lstm",
        "lstm-lm": "language:lstm_lm",
    },
)
