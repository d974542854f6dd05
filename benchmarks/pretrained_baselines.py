"""The usual ways to encode images and to run federated LoRA, without fedpipe."""

import time
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset

from fedpipe import Federation


class _Images(Dataset[Any]):
    """As torchvision's CIFAR10: an array in memory, and a transform of Pillow's images."""

    def __init__(self, images: np.ndarray, transform: Any) -> None:
        self._images, self._transform = images.transpose(0, 2, 3, 1).copy(), transform

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: int) -> torch.Tensor:
        return self._transform(Image.fromarray(self._images[index]))


@torch.inference_mode()
def timm_features(name: str, images: np.ndarray, batch: int, workers: int) -> np.ndarray:
    import timm

    model = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    loader = DataLoader(_Images(images, transform), batch, num_workers=workers)
    return torch.cat([model(pixels) for pixels in loader]).numpy()


def peft_rounds(
    name: str,
    fed: Federation,
    rounds: int,
    steps: int,
    batch: int,
    device: str = "cpu",
    **config: Any,
) -> list[float]:
    """Return each round's seconds. Each client's adapter is loaded in turn into one model.

    The texts are ids in memory before the first round, so no tokenizing is timed.
    """
    import peft
    from transformers import AutoModelForSequenceClassification

    train, classes = fed.data.parts["train"], len(fed.classes)
    clients = [
        ([ids.tolist() for ids in train.text[0].take(rows)], train.labels[rows])
        for rows in fed.split.train
    ]
    base = AutoModelForSequenceClassification.from_pretrained(name, num_labels=classes, **config)
    lora = peft.LoraConfig(task_type="SEQ_CLS", r=8, target_modules=["query", "value"])
    model = peft.get_peft_model(base, lora).to(device).train()
    rng, seconds = np.random.default_rng(0), []
    total = sum(len(labels) for _, labels in clients)

    def adapter() -> dict[str, torch.Tensor]:
        state = peft.get_peft_model_state_dict(model, save_embedding_layers=False)
        return {key: tensor.detach().clone() for key, tensor in state.items()}

    shared = adapter()
    for _ in range(rounds):
        start, mean = time.perf_counter(), {key: 0 * tensor for key, tensor in shared.items()}
        for texts, labels in clients:
            peft.set_peft_model_state_dict(model, dict(shared))
            optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 1e-3)
            for rows in rng.permutation(len(labels))[: steps * batch].reshape(steps, batch):
                sequences = [torch.tensor(texts[row]) for row in rows]
                ids = torch.nn.utils.rnn.pad_sequence(sequences, batch_first=True).to(device)
                target = torch.from_numpy(labels[rows]).to(device)
                optimizer.zero_grad()
                model(input_ids=ids, attention_mask=ids > 0, labels=target).loss.backward()
                optimizer.step()
            for key, tensor in adapter().items():
                mean[key] += len(labels) / total * tensor
        shared = mean
        if device != "cpu":
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return seconds
