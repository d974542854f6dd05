"""Fine-tuning a model from the Hub or a folder, in whole or with LoRA.

- factory.py: loading the model that suits the data
- base.py: `PretrainedModel`, whose `state_dict` leaves out the frozen base
- text.py, images.py: from fedpipe's batches to the library's inputs
- lora.py: adding an adapter with peft; dropout.py: quicker dropout on a CPU
"""
