#!/usr/bin/env bash
# Compare character, BPE and word LMs on the King James Bible, a verse a line. It needs Debian's
# bible-kjv and bible-kjv-text, and writes to the working directory. Every 40th verse is the test
# set: 777 verses of 19,603 words.
set -euo pipefail

bible -f gen1:1-rev22:21 | cut -d' ' -f2- | tr A-Z a-z | sed "s/[^a-z']\+/ /g; s/^ //; s/ $//" |
    awk '{ print > (NR % 40 == 0 ? "test.txt" : NR % 40 == 20 ? "val.txt" : "train.txt") }'

small="model=lm model.layers=1 model.dim=192 model.dropout=0 optim.lr=0.01 loader.max_frames=1500
       data=text data.train=train.txt data.val=val.txt data.test=test.txt"
export OMP_NUM_THREADS=1
lfmmi train $small lang.units=characters trainer.max_epochs=1 run_dir=char
lfmmi train $small lang.units=bpe lang.vocab_size=1000 trainer.max_epochs=2 run_dir=bpe
python -c "from lfmmi.lang import estimate_lm
estimate_lm(open('train.txt'), 3, vocabulary=['<unk>']).write('words.arpa')"

lfmmi perplexity --records char
lfmmi perplexity --records bpe
lfmmi perplexity --arpa words.arpa --text test.txt
