"""The built-in models. Each is a function `(spec, **model_args)` that returns a module.

- dense.py: linear, mlp
- convolutional.py: lenet, cnn; resnet.py: the ResNets
- text.py: bow, and the parts that text models share; recurrent.py: birnn, bilstm
- language.py: lstm-lm
- arguments.py: checks of `model_args` and of the kind of data

MODELS lists import paths, so that reading the models' names does not import torch.
"""

MODELS = {
    "linear": f"{__name__}.dense:linear",
    "mlp": f"{__name__}.dense:mlp",
    "lenet": f"{__name__}.convolutional:lenet",
    "cnn": f"{__name__}.convolutional:cnn",
    "resnet20": f"{__name__}.resnet:resnet20",
    "resnet32": f"{__name__}.resnet:resnet32",
    "resnet56": f"{__name__}.resnet:resnet56",
    "resnet18": f"{__name__}.resnet:resnet18",
    "bow": f"{__name__}.text:bow",
    "birnn": f"{__name__}.recurrent:birnn",
    "bilstm": f"{__name__}.recurrent:bilstm",
    "lstm-lm": f"{__name__}.language:lstm_lm",
}
