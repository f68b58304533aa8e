from mars_rover_env import LATER

ACTION_MACROS = [0, 1, 2, 5, 72, 65, 81, 97, 136, 512, 17, 33, 2048, 256, 1024]
if LATER:
    ACTION_MACROS += [4096 | word for word in ACTION_MACROS] + [9]
