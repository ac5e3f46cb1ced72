// Runs Kaldi's chain library on request, so that its turns can alternate with ours.
//
//   kaldi_driver DIR BATCH FRAMES CLASSES LEAK [L2 XENT]
//
// DIR holds den.fst and scores.f32, a raw matrix in Kaldi's order (row t * BATCH + b). With L2 and
// XENT it also holds num_<b>.fst and xent.f32, and the whole objective is computed instead of the
// denominator. Each line of input runs a forward and a backward pass, and is answered with
// "SECONDS VALUE". The line "save" also writes the derivative to DIR/gradient.f32.

#include <ctime>
#include <fstream>
#include <iostream>
#include <memory>
#include <string>

#include "chain/chain-denominator.h"
#include "chain/chain-training.h"

using namespace kaldi;
using Matrix32 = CuMatrix<BaseFloat>;

static fst::StdVectorFst ReadGraph(const std::string &path) {
  std::unique_ptr<fst::StdVectorFst> graph(fst::StdVectorFst::Read(path));
  if (!graph) KALDI_ERR << "Cannot read " << path;
  return *graph;
}

static void ReadRaw(const std::string &path, int rows, int columns, Matrix32 *matrix) {
  matrix->Resize(rows, columns);
  std::ifstream file(path, std::ios::binary);
  for (int row = 0; row < rows; row++)
    file.read(reinterpret_cast<char *>(matrix->RowData(row)), columns * sizeof(BaseFloat));
  if (!file) KALDI_ERR << "Cannot read " << path;
}

static void WriteRaw(const std::string &path, const Matrix32 &matrix) {
  std::ofstream file(path, std::ios::binary);
  for (int row = 0; row < matrix.NumRows(); row++)
    file.write(reinterpret_cast<const char *>(matrix.RowData(row)),
               matrix.NumCols() * sizeof(BaseFloat));
}

int main(int argc, char **argv) {
  if (argc != 6 && argc != 8) return 2;
  const std::string dir = std::string(argv[1]) + "/";
  const int batch = std::stoi(argv[2]), frames = std::stoi(argv[3]), classes = std::stoi(argv[4]);
  const bool whole = argc == 8;
  SetLogHandler([](const LogMessageEnvelope &envelope, const char *message) {
    if (envelope.severity < LogMessageEnvelope::kInfo) std::cerr << message << std::endl;
  });

  chain::ChainTrainingOptions options;
  options.leaky_hmm_coefficient = std::stof(argv[5]);
  options.numerator_opts.num_threads = 1;
  const chain::DenominatorGraph denominator(ReadGraph(dir + "den.fst"), classes);
  Matrix32 scores, xent_scores;
  ReadRaw(dir + "scores.f32", batch * frames, classes, &scores);

  chain::Supervision supervision;
  if (whole) {
    options.l2_regularize = std::stof(argv[6]);
    options.xent_regularize = std::stof(argv[7]);
    ReadRaw(dir + "xent.f32", batch * frames, classes, &xent_scores);
    supervision.num_sequences = batch;
    supervision.frames_per_sequence = frames;
    supervision.label_dim = classes;
    for (int b = 0; b < batch; b++)
      supervision.e2e_fsts.push_back(ReadGraph(dir + "num_" + std::to_string(b) + ".fst"));
  }

  std::cout.precision(12);
  std::cout << "ready" << std::endl;
  for (std::string request; std::getline(std::cin, request);) {
    const std::clock_t start = std::clock();
    Matrix32 gradient(batch * frames, classes, whole ? kUndefined : kSetZero), xent_gradient;
    double value;
    if (whole) {
      BaseFloat objective, l2, weight;
      chain::ComputeChainObjfAndDeriv(options, denominator, supervision, scores, &objective, &l2,
                                      &weight, &gradient, &xent_gradient);
      const double xent = TraceMatMat(xent_scores, xent_gradient, kTrans);
      xent_gradient.Scale(options.xent_regularize);
      value = objective + l2 + options.xent_regularize * xent;
    } else {
      chain::DenominatorComputation computation(options, denominator, batch, scores);
      value = computation.Forward();
      if (!computation.Backward(1.0, &gradient)) KALDI_ERR << "The backward pass failed";
    }
    const double seconds = double(std::clock() - start) / CLOCKS_PER_SEC;
    if (request == "save") WriteRaw(dir + "gradient.f32", gradient);
    std::cout << seconds << " " << value << std::endl;
  }
}
