#include "measure/boxes.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "measure/box_match.h"
#include "measure/detections.h"

namespace ridgeline {
namespace {

bool all_finite(const Tensor& tensor) {
  return with_type(tensor.type(), [&]<class T>(T) {
    return std::ranges::all_of(tensor.elements<T>(),
                               [](T element) { return std::isfinite(static_cast<double>(element)); });
  });
}

/// The detections of one image on one side, in an order that depends only on their values.
struct ImageBoxes {
  std::vector<int64_t> rows;
  std::vector<BoxCorners> corners;
};

/// One set of detections, and the losses of the outputs that hold it.
class DetectionSet {
 public:
  DetectionSet(std::span<const Tensor> outputs, std::span<const Tensor> references, DetectionLayout layout)
      : layout_(std::move(layout)), members_{layout_.corners.output} {
    for (const DetectionField& field : layout_.fields) {
      if (field.output != layout_.corners.output) members_.push_back(field.output);
    }
    ours_.assign(outputs.begin(), outputs.end());
    theirs_.assign(references.begin(), references.end());
    for (const size_t i : members_) {
      if (ours_[i].type() == theirs_[i].type()) continue;
      ours_[i] = ours_[i].converted(DType::f64);
      theirs_[i] = theirs_[i].converted(DType::f64);
    }
  }

  /// Sets the losses of its outputs, and of any other that has none and counts its boxes.
  void judge(std::vector<std::optional<BoxLoss>>& losses) const {
    const bool finite = std::ranges::all_of(
        members_, [&](size_t i) { return all_finite(ours_[i]) && all_finite(theirs_[i]); });
    for (const size_t i : members_) losses[i] = BoxLoss{finite ? 0 : INFINITY};
    if (!finite) return;

    std::vector<double> counts;
    for (int64_t image = 0; image < layout_.images; ++image) {
      const ImageBoxes found = boxes_of(ours_, image, layout_.output_rows);
      const ImageBoxes wanted = boxes_of(theirs_, image, layout_.reference_rows);
      const auto pairs = match_greedily(found.corners, wanted.corners, [&](size_t a, size_t b) {
        return likeness(found.rows[a], wanted.rows[b]);
      });
      const double boxes = static_cast<double>(found.rows.size() + wanted.rows.size()) / 2;
      for (const size_t i : members_) {
        BoxLoss loss{boxes - static_cast<double>(pairs.size()), boxes};
        for (const auto& [a, b] : pairs) {
          double kept = i == layout_.corners.output ? overlap_of(found.corners[a], wanted.corners[b]) : 1;
          for (const DetectionField& field : layout_.fields) {
            if (field.output == i) kept *= 1 - distance(field, found.rows[a], wanted.rows[b]);
          }
          loss.lost += 1 - kept;
        }
        losses[i]->add(loss);
      }
      counts.push_back(static_cast<double>(wanted.rows.size()));
    }
    for (size_t i = 0; i < losses.size(); ++i) {
      if (!losses[i]) losses[i] = count_loss(ours_[i], theirs_[i], counts);
    }
  }

 private:
  /// Nothing unless the reference is the number of boxes in each image.
  static std::optional<BoxLoss> count_loss(const Tensor& output, const Tensor& reference,
                                           const std::vector<double>& counts) {
    if (output.shape() != reference.shape() || reference.count() != std::ssize(counts) ||
        reference.reals() != counts || !all_finite(output)) {
      return std::nullopt;
    }
    BoxLoss loss;
    for (int64_t i = 0; i < output.count(); ++i) {
      const double count = output.real_at(i);
      loss.add({std::abs(count - counts[i]) / 2, (std::abs(count) + counts[i]) / 2});
    }
    return loss;
  }

  /// Outputs of a fixed size are filled up with boxes of zeros, whose other fields are 0 or -1.
  bool is_padding(const std::vector<Tensor>& side, int64_t row, const BoxCorners& corners) const {
    if (corners != BoxCorners{}) return false;
    for (const DetectionField& field : layout_.fields) {
      for (int64_t k = 0; k < field.width; ++k) {
        const double value = side[field.output].real_at(field.at(row) + k);
        if (value != 0 && value != -1) return false;
      }
    }
    return true;
  }

  ImageBoxes boxes_of(const std::vector<Tensor>& side, int64_t image, int64_t rows) const {
    std::vector<std::pair<BoxCorners, int64_t>> all;
    for (int64_t row = image * rows; row < (image + 1) * rows; ++row) {
      BoxCorners corners{};
      for (int64_t k = 0; k < layout_.corners.width; ++k)
        corners[k] = side[layout_.corners.output].real_at(layout_.corners.at(row) + k);
      if (!is_padding(side, row, corners)) all.emplace_back(corners, row);
    }
    std::ranges::sort(all, [&](const auto& a, const auto& b) {
      return a.first != b.first ? a.first < b.first : has_lower_fields(side, a.second, b.second);
    });
    ImageBoxes boxes;
    for (const auto& [corners, row] : all) {
      boxes.corners.push_back(corners);
      boxes.rows.push_back(row);
    }
    return boxes;
  }

  bool has_lower_fields(const std::vector<Tensor>& side, int64_t row, int64_t other) const {
    for (const DetectionField& field : layout_.fields) {
      for (int64_t k = 0; k < field.width; ++k) {
        const double a = side[field.output].real_at(field.at(row) + k);
        const double b = side[field.output].real_at(field.at(other) + k);
        if (a != b) return a < b;
      }
    }
    return false;
  }

  /// |y - r| / max(|y|, |r|) in the 2-norm, and at most 1.
  double distance(const DetectionField& field, int64_t our_row, int64_t their_row) const {
    return with_type(ours_[field.output].type(), [&]<class T>(T) {
      const T* ours = ours_[field.output].elements<T>().data() + field.at(our_row);
      const T* theirs = theirs_[field.output].elements<T>().data() + field.at(their_row);
      long double error = 0, our_size = 0, their_size = 0;
      for (int64_t k = 0; k < field.width; ++k) {
        const auto y = static_cast<long double>(ours[k]);
        const auto r = static_cast<long double>(theirs[k]);
        error += (y - r) * (y - r);
        our_size += y * y;
        their_size += r * r;
      }
      return error == 0 ? 0 : std::min<double>(std::sqrt(error / std::max(our_size, their_size)), 1);
    });
  }

  /// 0 for another class. The other fields only tell apart boxes that overlap alike, so they at most halve
  /// it.
  double likeness(int64_t our_row, int64_t their_row) const {
    double total = 0;
    for (const DetectionField& field : layout_.fields) {
      const double apart = distance(field, our_row, their_row);
      if (field.is_class && apart > 0) return 0;
      total += apart;
    }
    return total == 0 ? 1 : 1 - total / static_cast<double>(2 * layout_.fields.size());
  }

  DetectionLayout layout_;
  /// The outputs that hold it.
  std::vector<size_t> members_;
  /// All the outputs and their references. Those of a member have one type.
  std::vector<Tensor> ours_, theirs_;
};

}  // namespace

std::vector<std::optional<BoxLoss>> box_losses(std::span<const Tensor> outputs,
                                               std::span<const Tensor> references) {
  // The scores or classes of four detections may look like boxes, so the likelier outputs claim theirs first.
  std::vector<size_t> order(outputs.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) {
    return std::pair(is_float(outputs[i].type()), outputs[i].shape().size());
  });

  std::vector<std::optional<BoxLoss>> losses(outputs.size());
  std::vector<bool> unclaimed(outputs.size(), true);
  for (const size_t index : order) {
    if (!unclaimed[index]) continue;
    std::optional<DetectionLayout> layout = detection_layout(outputs, references, index, unclaimed);
    if (!layout) continue;
    DetectionSet(outputs, references, std::move(*layout)).judge(losses);
    for (size_t i = 0; i < losses.size(); ++i) unclaimed[i] = !losses[i];
  }
  return losses;
}

}  // namespace ridgeline
