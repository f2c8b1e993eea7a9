use memcreep_format::{Link, Root, Sample, Step};

use super::*;
use crate::analysis::causes::Fix;
use crate::analysis::evidence::{judged, looping, recording};
use crate::analysis::holders::Path;
use crate::symbols::Line;

const CHAIN: Cause = Cause::AutogradGraph { is_chain: true };
const PILE: Cause = Cause::AutogradGraph { is_chain: false };
const NO_GRAD: Cause = Cause::MissingNoGrad { is_certain: true };

/// A leak of ten tensors of a shape in a variable `kept`, by the line that ends in `#`. Its graphs are allocated under the
/// line that ends in `#.`, or else under that one.
fn leak(file: &str, source: &str, cause: &Cause, shape: &[u64]) -> Leak {
    let mut leak = judged(&[recording([looping(10, [0.0, 9.0], 0..10)])]).leaks.remove(0).leak;
    let marked = |mark| source.lines().position(|line| line.ends_with(mark)).map(|index| index as u32 + 1);
    let (kept, graph) = (Step::Global { module: None, name: "kept".into() }, Step::Link(Link::Graph));
    let (steps, below) =
        if *cause == CHAIN { (vec![kept, graph], vec![]) } else { (vec![kept], vec![Step::Item, graph]) };
    leak.lines.kept_at = Some(Line::at(file.into(), marked("#"), &Names::default(), 0.0));
    leak.lines.passed = vec![(Place { file: file.into(), line: marked("#.").or(marked("#")).unwrap() }, 1.0)];
    Leak {
        cause: cause.clone(),
        fix: Fix::CopyTheView(".clone()"),
        holder: Some(Path { root: Root::User, steps, below, role: None, short: None }),
        kept: Some(Sample { shape: shape.into(), dtype: "float32".into(), ..Sample::default() }),
        items: Some((10, Some(1.0))),
        began: f64::MAX,
        ..leak
    }
}

/// The lines that the edits add or change, without their marks. `other` is a module beside the script.
fn edited_with(other: &str, source: &str, cause: &Cause, shape: &[u64]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("train.py").display().to_string();
    std::fs::write(&file, source).and(std::fs::write(folder.path().join("other.py"), other)).unwrap();
    let edits = of_leak(&leak(&file, source, cause, shape), &Names::default()).unwrap();
    let after = String::from_utf8(apply(&file, source.as_bytes(), &edits)).unwrap();
    let new = after.lines().filter(|line| !source.lines().any(|old| old == *line));
    Vec::from_iter(new.map(|line| line.trim_end_matches([' ', '#', '.']))).join("\n")
}

fn edited(source: &str, cause: &Cause, shape: &[u64]) -> String {
    edited_with("", source, cause, shape)
}

#[test]
fn a_scalar_becomes_a_number_unless_a_later_use_needs_a_tensor_or_its_graph() {
    let cases = [
        ("print(f'{kept[-1]:.2f}', sum(kept) / len(kept))", "kept.append(loss.item())"),
        ("plt.plot([value * 2 for value in kept[1:]])", "kept.append(loss.item())"),
        ("def mean(values):\n    return np.mean(values)\nprint(mean(kept))", "kept.append(loss.item())"),
        ("best = torch.stack(kept).min()", "kept.append(loss.detach())"),
        ("for at, value in enumerate(kept):\n    print(value.item())", "kept.append(loss.detach())"),
        ("def show(values):\n    print(values[0].cpu())\nshow(values=kept)", "kept.append(loss.detach())"),
        ("alias = {'all': kept}\nunknown(alias)", "kept.append(loss.detach())"),
        ("sum(kept).backward()", ""),
        ("total = 0\nfor value in kept:\n    total += value\nscaler.scale(total).backward()", ""),
        ("def learn(losses):\n    torch.autograd.grad(losses[0], weights)\nlearn(kept)", ""),
    ];
    for (later, wanted) in cases {
        assert_eq!(edited(&format!("kept.append(loss) #\n{later}\n"), &PILE, &[]), wanted, "{later}");
    }
}

#[test]
fn a_use_in_another_module_counts_and_a_variable_of_another_function_does_not() {
    let source = "import other\nclass Run:\n    def step(self):\n        self.kept += self.loss() #\n";
    let wanted = |method| format!("        self.kept += self.loss(){method}");
    assert_eq!(edited_with("def show(run):\n    print(run.kept)\n", source, &CHAIN, &[]), wanted(".item()"));
    assert_eq!(edited_with("def show(run):\n    run.kept.cpu()\n", source, &CHAIN, &[]), wanted(".detach()"));
    assert_eq!(edited_with("def show(kept):\n    kept.cpu()\n", source, &CHAIN, &[]), wanted(".item()"));
}

#[test]
fn the_edit_goes_on_the_tensor_and_never_on_what_may_be_a_number() {
    let cases = [
        ("kept += loss * 8 #", "kept += (loss * 8).item()"),
        ("kept += 0 if skipped else loss #", "kept += 0 if skipped else loss.item()"),
        ("loss = 0\nloss = model(x)\nkept += loss #", "kept += float(loss)"),
        ("def add(value):\n    global kept\n    kept += value #\nadd(loss)\nadd(seconds)", "    kept += float(value)"),
        (
            "def add(value, n):\n    global kept\n    kept += value * n #\nadd(loss, 4)",
            "    kept += (value * n).item()",
        ),
        ("out, kept = rnn(x, kept) #", ""),
    ];
    for (source, wanted) in cases {
        assert_eq!(edited(source, &CHAIN, &[]), wanted, "{source}");
    }
    let helper = "def keep(value):\n    kept.append(value) #\nkeep(loss)\nkeep(len(batch))\n";
    assert_eq!(edited(helper, &PILE, &[]), "keep(loss.item())");
    assert_eq!(edited(&format!("{helper}keep(other)"), &PILE, &[]), "");
}

#[test]
fn tensors_that_would_still_be_a_leak_get_no_edit() {
    assert_eq!(edited("kept.append(out) #", &PILE, &[16]), "kept.append(out.detach())");
    assert_eq!(edited("kept.append(out) #", &PILE, &[512, 1024]), "");
}

#[test]
fn no_grad_wraps_only_what_is_never_trained_on() {
    let job = |body: &str| edited(&format!("import torch\nfor x in data:\n{body}"), &NO_GRAD, &[4]);
    let wrapped = job("\tstep(x)\n\tout = model(\n\t\tx, \"\"\"a\nb\"\"\") #.\n\tkept.append(out) #\n");
    assert_eq!(wrapped, "\twith torch.no_grad():\n\t\tout = model(\n\t\t\tx, \"\"\"a\n\t\tkept.append(out)");
    let detached = "  kept.append(out.detach())";
    assert_eq!(job("  out = model(x) #.\n  kept.append(out) #\n  if training: out.sum().backward()\n"), detached);
    assert_eq!(job("  out = both(x) #.\n  kept.append(out) #\ndef both(x):\n  model(x).backward()\n"), detached);
    assert_eq!(edited("for x in data:\n  out = model(x) #.\n  kept.append(out) #\n", &NO_GRAD, &[4]), detached);
}

#[test]
fn a_view_is_copied_unless_the_job_writes_through_it() {
    let job = |later: &str| edited(&format!("kept.append(table[0]) #\n{later}"), &Cause::ViewPinsBase, &[16]);
    assert_eq!(job("print(kept[0][3])"), "kept.append(table[0].tolist())");
    assert_eq!(job("torch.stack(kept)"), "kept.append(table[0].detach().clone())");
    assert_eq!([job("kept[0][3] = 1"), job("kept[0].zero_()")], ["", ""]);
}

#[test]
fn an_error_becomes_text_unless_it_is_used_as_one() {
    let source = "try: step()\nexcept OSError as error:\n  kept.append((index, error)) #\n";
    let job = |later: &str| edited(&format!("{source}{later}"), &Cause::ExceptionTraceback, &[]);
    assert_eq!(job("print(len(kept), kept[-1])"), "  kept.append((index, str(error)))");
    for later in ["raise kept[0][1]", "print(kept[0][1].errno)", "log.error('', exc_info=kept[0][1])"] {
        assert_eq!(job(later), "", "{later}");
    }
}

#[test]
fn a_figure_is_closed_after_its_last_use_unless_the_job_wants_it_later() {
    let job = |body: &str| edited(&format!("def draw():\n{body}"), &Cause::FiguresNotClosed, &[]);
    assert_eq!(job("  fig, ax = plt.subplots() #\n  writer.add_figure(fig)\n  return 1\n"), "  plt.close(fig)");
    assert_eq!(job("  plt.figure() #\n  plt.savefig(name)"), "  plt.close()");
    assert_eq!(job("  fig = plt.figure() #\n  fig.savefig(name)\n  return fig\n"), "");
    assert_eq!(job("  plt.figure() #\n  plt.plot(x)\n"), "");
    assert_eq!(job("  plt.figure() #\n  plt.savefig(name)\ndraw()\nplt.show()\n"), "");
}

#[test]
fn a_hook_is_removed_once_its_block_has_run_the_model() {
    let job = |body: &str| edited(&format!("def look(x):\n{body}"), &Cause::HookNotRemoved, &[]);
    let one = job("  self.net.fc.register_forward_hook(f) #\n  self.net(x)\n  return seen\n");
    assert_eq!(one, "  handle = self.net.fc.register_forward_hook(f)\n  handle.remove()");
    let each = job("  for layer in net.modules():\n    layer.register_forward_hook(f) #\n  net(x)\n");
    let wanted = "  handles = []\n    handles.append(layer.register_forward_hook(f))\n  for handle in handles:\n    handle.remove()";
    assert_eq!(each, wanted);
    assert_eq!(job("  net.fc.register_forward_hook(f) #\n  print(x)\n"), "");
    assert_eq!(job("  hook = net.register_forward_hook(f) #\n  net(x)\n  return hook\n"), "");
}

#[test]
fn a_metric_is_reset_where_it_is_computed_now_and_then() {
    let source = "for epoch in epochs:\n  for batch in data:\n    kept.update(batch) #\n";
    let job =
        |later: &str| edited(&format!("{source}{later}"), &Cause::GrowingContainer(vec![], Container::Metric), &[]);
    assert_eq!(job("  print(kept.compute())\n"), "  kept.reset()");
    assert_eq!([job("    print(kept.compute())\n"), job("print(kept.compute())\n")], ["", ""]);
}
