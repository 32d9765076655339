// Replays a .gpuc file with EGL and OpenGL ES alone, as docs/format.md describes. It knows nothing of any operator.
//
// usage: runner MODEL.gpuc INPUT... OUTPUT...
//
// There is one file for each input and then each output, in the model's order, of raw elements of the tensor's storage
// type. If the inputs hold several frames, the model runs once for each, and keeps its state in between.

#include <EGL/egl.h>
#include <EGL/eglext.h>
#include <GLES3/gl31.h>
#include <GLES2/gl2ext.h>
#include <zlib.h>

#include <cstring>
#include <fstream>
#include <iostream>
#include <map>
#include <sstream>
#include <tuple>

#include "compiled_model_generated.h"

using gpuc::Space;

void require(bool condition, const std::string& problem) {
  if (!condition) throw std::runtime_error(problem);
}

std::string read_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  require(file.good(), "cannot read " + path);
  std::ostringstream content;
  content << file.rdbuf();
  return content.str();
}

const gpuc::CompiledModel& open_model(const std::string& file) {
  require(file.size() >= 12 && gpuc::CompiledModelBufferHasIdentifier(file.data()), "not a .gpuc file");
  auto body = reinterpret_cast<const uint8_t*>(file.data());
  size_t size = file.size() - 4;
  uint32_t checksum;
  std::memcpy(&checksum, body + size, 4);
  require(crc32(0, body, size) == checksum, "the artifact is damaged");
  flatbuffers::Verifier verifier(body, size, 64, size);
  require(gpuc::VerifyCompiledModelBuffer(verifier), "the artifact is malformed");
  require(gpuc::GetCompiledModel(body)->format_version() == 1, "the artifact has another format version");
  return *gpuc::GetCompiledModel(body);
}

// Headless, on the first device. An application uses the context that it has.
void open_context() {
  auto query = reinterpret_cast<PFNEGLQUERYDEVICESEXTPROC>(eglGetProcAddress("eglQueryDevicesEXT"));
  EGLDeviceEXT device;
  EGLint count = 0;
  require(query && query(1, &device, &count) && count, "EGL has no device");
  EGLDisplay display = eglGetPlatformDisplay(EGL_PLATFORM_DEVICE_EXT, device, nullptr);
  require(eglInitialize(display, nullptr, nullptr), "EGL did not start");
  const EGLint version[] = {EGL_CONTEXT_MAJOR_VERSION, 3, EGL_CONTEXT_MINOR_VERSION, 1, EGL_NONE};
  EGLContext context = eglCreateContext(display, EGL_NO_CONFIG_KHR, EGL_NO_CONTEXT, version);
  require(context && eglMakeCurrent(display, EGL_NO_SURFACE, EGL_NO_SURFACE, context), "no OpenGL ES 3.1 context");
}

void check_requirements(const gpuc::Limits& needs) {
  auto offers = [](GLenum name) { GLint64 value; glGetInteger64v(name, &value); return uint64_t(value); };
  auto fits = [](const gpuc::Triple& triple, GLenum name) {
    GLint limit[3];
    for (int axis = 0; axis < 3; axis++) glGetIntegeri_v(name, axis, &limit[axis]);
    return triple.x() <= GLuint(limit[0]) && triple.y() <= GLuint(limit[1]) && triple.z() <= GLuint(limit[2]);
  };
  require(needs.workgroup_invocations() <= offers(GL_MAX_COMPUTE_WORK_GROUP_INVOCATIONS) &&
              fits(*needs.workgroup_size(), GL_MAX_COMPUTE_WORK_GROUP_SIZE) &&
              fits(*needs.workgroup_count(), GL_MAX_COMPUTE_WORK_GROUP_COUNT) &&
              needs.shared_bytes() <= offers(GL_MAX_COMPUTE_SHARED_MEMORY_SIZE) &&
              needs.storage_blocks() <= offers(GL_MAX_COMPUTE_SHADER_STORAGE_BLOCKS) &&
              needs.storage_block_bytes() <= offers(GL_MAX_SHADER_STORAGE_BLOCK_SIZE),
          "the artifact needs larger limits than this device has");
  std::string extensions = reinterpret_cast<const char*>(glGetString(GL_EXTENSIONS));
  for (auto name : *needs.extensions())
    require((extensions + " ").find(name->str() + " ") != std::string::npos, "this device lacks " + name->str());
}

GLuint link(std::string source, const gpuc::Triple& size) {
  size_t at = 0;
  while (!source.compare(at, 8, "#version") || !source.compare(at, 10, "#extension"))
    at = std::min(source.find('\n', at), source.size() - 1) + 1;
  source.insert(at, "layout(local_size_x = " + std::to_string(size.x()) + ", local_size_y = " + std::to_string(size.y()) +
                        ", local_size_z = " + std::to_string(size.z()) + ") in;\n");
  const char* text = source.c_str();
  GLuint program = glCreateShaderProgramv(GL_COMPUTE_SHADER, 1, &text);
  GLint linked;
  char log[4096] = "";
  glGetProgramiv(program, GL_LINK_STATUS, &linked);
  glGetProgramInfoLog(program, sizeof log, nullptr, log);
  require(linked, std::string("the driver rejected a shader: ") + log);
  return program;
}

template <typename T, typename Setter>
void set_uniform(GLint location, const gpuc::Parameter& parameter, std::initializer_list<Setter> by_width) {
  char last = parameter.type()->str().back();
  size_t width = last >= '2' && last <= '4' ? last - '0' : 1;
  std::vector<T> values(parameter.values()->begin(), parameter.values()->end());
  by_width.begin()[width - 1](location, values.size() / width, values.data());
}

size_t bytes_of(const gpuc::Tensor& tensor) {
  std::string type = tensor.storage()->str();
  size_t size = type == "bool" ? 1 : std::stoi(type.substr(type.find_first_of("0123456789"))) / 8;
  for (uint64_t length : *tensor.shape()) size *= length;
  return size;
}

class Runner {
 public:
  explicit Runner(const gpuc::CompiledModel& model) : model_(model), manifest_(*model.manifest()) {
    check_requirements(*manifest_.requirements());
    allocate(Space::ARENA, manifest_.arena_size(), nullptr);
    allocate(Space::CONSTANTS, model.constants()->size(), model.constants()->data());
    allocate(Space::INPUTS, manifest_.inputs_size(), std::string(manifest_.inputs_size(), 0).data());  // Zero states.
    allocate(Space::OUTPUTS, manifest_.outputs_size(), nullptr);
    std::map<std::tuple<uint32_t, uint32_t, uint32_t, uint32_t>, GLuint> linked;
    for (auto program : *model.programs()) {
      auto& size = *program->workgroup_size();
      require(program->shader_index() < model.shaders()->size(), "a shader is missing");
      GLuint& name = linked[{program->shader_index(), size.x(), size.y(), size.z()}];
      if (!name) name = link(model.shaders()->Get(program->shader_index())->str(), size);
      programs_.push_back(name);
      for (auto object : *program->objects())
        if (object->texture()) textures_[object] = make_texture(*object);
    }
  }

  void write(const gpuc::Tensor& input, const char* data) {
    glBindBuffer(GL_COPY_WRITE_BUFFER, buffers_.at(Space::INPUTS));
    glBufferSubData(GL_COPY_WRITE_BUFFER, input.offset(), bytes_of(input), data);
  }

  void run() {
    double burst = 0;
    for (size_t index = 0; index < programs_.size(); index++) {
      auto& program = *model_.programs()->Get(index);
      glUseProgram(programs_[index]);
      for (auto parameter : *program.parameters()) set_parameter(programs_[index], *parameter);
      for (auto object : *program.objects()) bind(*object);
      if (program.barrier()) glMemoryBarrier(GL_SHADER_STORAGE_BARRIER_BIT | GL_TEXTURE_FETCH_BARRIER_BIT);
      if ((burst += program.burst()) > 1) glFlush(), burst = program.burst();
      glDispatchCompute(program.num_workgroups()->x(), program.num_workgroups()->y(), program.num_workgroups()->z());
    }
    glMemoryBarrier(GL_BUFFER_UPDATE_BARRIER_BIT);
    require(glGetError() == GL_NO_ERROR, "the driver reported an error");
    for (auto guard : *manifest_.guards()) require(read(guard->offset(), 4) == std::string(4, 0), guard->message()->str());
    for (auto state : *manifest_.states()) {
      glBindBuffer(GL_COPY_READ_BUFFER, buffers_.at(Space::OUTPUTS));
      glBindBuffer(GL_COPY_WRITE_BUFFER, buffers_.at(Space::INPUTS));
      glCopyBufferSubData(GL_COPY_READ_BUFFER, GL_COPY_WRITE_BUFFER, state->output_offset(), state->input_offset(),
                          state->size());
    }
  }

  // From the outputs. This waits for the GPU.
  std::string read(size_t offset, size_t size) {
    if (!size) return "";
    glBindBuffer(GL_COPY_READ_BUFFER, buffers_.at(Space::OUTPUTS));
    auto mapped = static_cast<const char*>(glMapBufferRange(GL_COPY_READ_BUFFER, offset, size, GL_MAP_READ_BIT));
    require(mapped, "the driver could not map the outputs");
    std::string bytes(mapped, size);
    require(glUnmapBuffer(GL_COPY_READ_BUFFER), "the driver lost the outputs");
    return bytes;
  }

 private:
  void allocate(Space space, size_t size, const void* data) {
    glGenBuffers(1, &buffers_[space]);
    glBindBuffer(GL_SHADER_STORAGE_BUFFER, buffers_[space]);
    glBufferData(GL_SHADER_STORAGE_BUFFER, size, data, GL_DYNAMIC_COPY);
  }

  GLuint make_texture(const gpuc::Object& object) {
    static const std::map<std::string, GLenum> formats = {{"uint", GL_R32UI}, {"uvec2", GL_RG32UI}, {"uvec4", GL_RGBA32UI}};
    auto attach = reinterpret_cast<PFNGLTEXBUFFERRANGEEXTPROC>(eglGetProcAddress("glTexBufferRangeEXT"));
    auto& range = *object.range();
    GLuint texture;
    glGenTextures(1, &texture);
    glBindTexture(GL_TEXTURE_BUFFER_EXT, texture);
    attach(GL_TEXTURE_BUFFER_EXT, formats.at(object.element_type()->str()), buffers_.at(range.space()), range.offset(),
           range.size());
    return texture;
  }

  void bind(const gpuc::Object& object) {
    auto& range = *object.range();
    if (object.texture()) {
      glActiveTexture(GL_TEXTURE0 + object.binding());
      glBindTexture(GL_TEXTURE_BUFFER_EXT, textures_.at(&object));
    } else if (range.size()) {
      glBindBufferRange(GL_SHADER_STORAGE_BUFFER, object.binding(), buffers_.at(range.space()), range.offset(), range.size());
    }
  }

  static void set_parameter(GLuint program, const gpuc::Parameter& parameter) {
    GLint at = glGetUniformLocation(program, parameter.name()->c_str());  // GL ignores one that was optimised out.
    switch (parameter.type()->str().at(0)) {
      case 'i': return set_uniform<GLint>(at, parameter, {glUniform1iv, glUniform2iv, glUniform3iv, glUniform4iv});
      case 'u': return set_uniform<GLuint>(at, parameter, {glUniform1uiv, glUniform2uiv, glUniform3uiv, glUniform4uiv});
      default: return set_uniform<GLfloat>(at, parameter, {glUniform1fv, glUniform2fv, glUniform3fv, glUniform4fv});
    }
  }

  const gpuc::CompiledModel& model_;
  const gpuc::Manifest& manifest_;
  std::map<Space, GLuint> buffers_;
  std::map<const gpuc::Object*, GLuint> textures_;
  std::vector<GLuint> programs_;
};

int main(int count, char** arguments) try {
  require(count > 1, "usage: runner MODEL.gpuc INPUT... OUTPUT...");
  std::string file = read_file(arguments[1]);
  auto& model = open_model(file);
  auto &inputs = *model.manifest()->inputs(), &outputs = *model.manifest()->outputs();
  require(size_t(count) == 2 + inputs.size() + outputs.size(),
          "name " + std::to_string(inputs.size()) + " inputs and " + std::to_string(outputs.size()) + " outputs");

  std::vector<std::string> given, results(outputs.size());
  size_t frames = 1;
  for (size_t n = 0; n < inputs.size(); n++) {
    given.push_back(read_file(arguments[2 + n]));
    if (n == 0 && bytes_of(*inputs[0])) frames = given[0].size() / bytes_of(*inputs[0]);
    require(frames && given[n].size() == frames * bytes_of(*inputs[n]), "wrong size for " + inputs[n]->name()->str());
  }

  open_context();
  Runner runner(model);
  for (size_t frame = 0; frame < frames; frame++) {
    for (size_t n = 0; n < inputs.size(); n++) runner.write(*inputs[n], given[n].data() + frame * bytes_of(*inputs[n]));
    runner.run();
    for (size_t n = 0; n < outputs.size(); n++) results[n] += runner.read(outputs[n]->offset(), bytes_of(*outputs[n]));
  }
  for (size_t n = 0; n < outputs.size(); n++) {
    std::string path = arguments[2 + inputs.size() + n];
    require((std::ofstream(path, std::ios::binary) << results[n] << std::flush).good(), "cannot write " + path);
  }
  std::cout << "Ran " << frames << (frames == 1 ? " frame on " : " frames on ") << glGetString(GL_RENDERER) << "\n";
} catch (const std::exception& error) {
  std::cerr << "runner: " << error.what() << "\n";
  return 1;
}
