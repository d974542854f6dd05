"""Small models with random weights, saved as their libraries save real ones."""

import json

import torch

WORDS = [f"w{number}" for number in range(40)]
TEMPLATE = (
    "{% for m in messages %}<go> {{ m.role }} {{ m.content }} <end> {% endfor %}"
    "{% if add_generation_prompt %}<go> assistant {% endif %}"
)
LIMIT = 24
_SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
_SIZES |= {"intermediate_size": 32, "initializer_range": 0.3}


def _tokenizer(folder, tokens, single=None, pair=None, **options):
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    ids = {token: index for index, token in enumerate(tokens)}
    inner = Tokenizer(models.WordLevel(ids, unk_token="<unk>"))
    inner.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    if single:
        marks = [(token, ids[token]) for token in tokens if token in pair]
        inner.post_processor = processors.TemplateProcessing(single, pair, marks)
    options = {"unk_token": "<unk>", "model_max_length": LIMIT} | options
    PreTrainedTokenizerFast(tokenizer_object=inner, **options).save_pretrained(folder)
    return len(tokens)


def bert(folder, limit=LIMIT, **sizes):
    from transformers import BertConfig, BertModel

    size = _tokenizer(
        folder,
        ["<pad>", "<unk>", "<cls>", "<sep>", *WORDS],
        "<cls> $A <sep>",
        "<cls> $A <sep> $B:1 <sep>:1",
        pad_token="<pad>",
        cls_token="<cls>",
        sep_token="<sep>",
        model_input_names=["input_ids", "token_type_ids", "attention_mask"],
        model_max_length=limit,
    )
    config = BertConfig(vocab_size=size, max_position_embeddings=limit, **_SIZES | sizes)
    # Without a pooler, which a classifier then needs anew, and its adapter must hold.
    BertModel(config, add_pooling_layer=False).save_pretrained(folder)


def roberta(folder):
    """Id 0 starts every text, and padding is 1."""
    from transformers import RobertaConfig, RobertaModel

    size = _tokenizer(
        folder,
        ["<s>", "<pad>", "</s>", "<unk>", *WORDS],
        "<s> $A </s>",
        "<s> $A </s> </s> $B </s>",
        pad_token="<pad>",
        bos_token="<s>",
        eos_token="</s>",
    )
    config = RobertaConfig(vocab_size=size, max_position_embeddings=LIMIT + 2, **_SIZES)
    RobertaModel(config).save_pretrained(folder)


def gpt(folder):
    """Id 0 is a word, there is no padding token, and it has a chat template."""
    from transformers import GPT2Config, GPT2LMHeadModel

    tokens = [*WORDS, "user", "assistant", "system", "<unk>", "<go>", "<end>"]
    size = _tokenizer(folder, tokens, eos_token="<end>", chat_template=TEMPLATE)
    sizes = {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": LIMIT}
    marks = {"bos_token_id": size - 1, "eos_token_id": size - 1, "initializer_range": 0.3}
    GPT2LMHeadModel(GPT2Config(vocab_size=size, **sizes, **marks)).save_pretrained(folder)


def sentence(folder):
    """It has a prompt, takes the first token, and ends in a dense layer."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    roberta(body := folder.with_name("body"))
    layers = modules.Transformer(str(body)), modules.Pooling(16, "cls"), modules.Dense(16, 5)
    prompts = {"prompts": {"query": "w7 w8 "}, "default_prompt_name": "query"}
    model = SentenceTransformer(modules=list(layers), device="cpu", **prompts)
    model.save(str(folder), create_model_card=False)


def resnet(folder):
    import timm
    from safetensors.torch import save_file

    model = timm.create_model("test_resnet", num_classes=7)
    for name, buffer in model.named_buffers():
        buffer += torch.rand(buffer.shape) / 4 if "running" in name else 0
    for name, parameter in model.named_parameters():  # some norms start at zero
        parameter.data += 0.5 * ("bn" in name and "weight" in name)
    settings = model.pretrained_cfg | {"input_size": [3, 48, 48], "crop_pct": 0.8, "num_classes": 7}
    settings = {key: settings[key] for key in settings.keys() - {"test_input_size", "hf_hub_id"}}
    config = {"architecture": "test_resnet", "num_classes": 7, "pretrained_cfg": settings}
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    save_file(model.state_dict(), folder / "model.safetensors")


def mae(folder):
    from transformers import ViTImageProcessor, ViTMAEConfig, ViTMAEModel

    ViTMAEModel(ViTMAEConfig(image_size=24, patch_size=8, **_SIZES)).save_pretrained(folder)
    ViTImageProcessor(size={"height": 24, "width": 24}).save_pretrained(folder)


def clip(folder):
    from transformers import CLIPConfig, CLIPImageProcessor, CLIPModel

    text = {"vocab_size": 9, "bos_token_id": 0, "eos_token_id": 1, **_SIZES}
    vision = {"image_size": 24, "patch_size": 8, **_SIZES}
    CLIPModel(CLIPConfig(text_config=text, vision_config=vision)).save_pretrained(folder)
    crop = {"height": 24, "width": 24}
    CLIPImageProcessor(size={"shortest_edge": 28}, crop_size=crop).save_pretrained(folder)


def bgr(folder):
    """Its processor swaps the channels, and does not normalise."""
    from transformers import MobileViTImageProcessor

    vit(folder)
    crop = {"height": 24, "width": 24}
    MobileViTImageProcessor(size={"shortest_edge": 30}, crop_size=crop).save_pretrained(folder)


def vit(folder):
    from transformers import ViTConfig, ViTForImageClassification, ViTImageProcessor

    config = ViTConfig(image_size=24, patch_size=8, **_SIZES)
    ViTForImageClassification(config).save_pretrained(folder)
    ViTImageProcessor(size={"height": 24, "width": 24}).save_pretrained(folder)
