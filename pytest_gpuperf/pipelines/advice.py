def advice_on_layout(signature, done):
    return tuple(str(d) for d in done)
