def stems(text):
    return [word[:4] for word in text.lower().split()]
