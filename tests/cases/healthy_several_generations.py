"""Inference: the key/value cache grows with each token, and starts afresh for six prompts."""

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)

BATCH, WIDTH = 32, 64


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.query = nn.Linear(WIDTH, WIDTH)
        self.key_value = nn.Linear(WIDTH, 2 * WIDTH)

    def forward(self, token, past):
        past = torch.cat([past, self.key_value(token)], dim=1)
        keys, values = past.chunk(2, dim=-1)
        weights = (self.query(token) @ keys.mT / WIDTH**0.5).softmax(dim=-1)
        return weights @ values, past


@torch.inference_mode()
def generate(decoder, length):
    token, past = torch.randn(BATCH, 1, WIDTH), torch.empty(BATCH, 0, 2 * WIDTH)
    for _ in range(length):
        token, past = decoder(token, past)
    return token.norm().item()


model = Decoder().eval()
norms = [generate(model, length) for length in (24, 31, 18, 27, 22, 28)]

print("generations", len(norms))
