"""What a creature senses and is paid for, written once for all back ends."""
