"""What SentencePiece makes of a text. Strings are declared as bytes, since they need not be UTF-8."""

from flexdelegate.protos.schema import declare

MESSAGES = declare(
    "sentencepiece.proto",
    {
        "SentencePieceText": "bytes text 1; repeated Piece pieces 2",
        "SentencePieceText.Piece": "bytes piece 1; uint32 id 2; uint32 begin 4; uint32 end 5",
        "NBestSentencePieceText": "repeated SentencePieceText nbests 1",
    },
)
